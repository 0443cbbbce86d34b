"""System prompts of many kinds, each as the parts that its client joins."""

import json
import uuid

from tests.rewrite.traffic import PEOPLE, RULES, THINGS, Client, PerChat, PerTurn, Variant

ROLE = "You work at the lending desk."
PROSE = "\n\n".join(
    f"Members may borrow the {thing} for two weeks. Ask for their card before you hand the {thing} over."
    for thing in THINGS
)


def rules_in(sentence, joiner="\n"):
    return joiner.join(sentence.format(thing) for thing in THINGS)


JAPANESE = rules_in("{}を貸し出す前に、会員証を必ず確認してください。返却期限は二週間です。", "")
CHINESE = rules_in("借出{}之前，请先核对会员卡。借期为两周，逾期须缴纳罚款。")
ARABIC = rules_in("تحقق من بطاقة العضو قبل إعارة {}. مدة الإعارة أسبوعان فقط.")
THAI = rules_in("กรุณาตรวจสอบบัตรสมาชิกก่อนให้ยืม{}ทุกครั้ง สมาชิกยืมได้นานสองสัปดาห์", " ")
HINDI = rules_in("{} देने से पहले सदस्य का कार्ड जाँचें। उधार की अवधि दो सप्ताह है।", " ")
GERMAN = rules_in("Prüfe den Ausweis, bevor du {} verleihst. Die Leihfrist beträgt zwei Wochen.", " ")
RUSSIAN = rules_in("Проверьте карточку, прежде чем выдать {}. Срок выдачи составляет две недели.")
EASTERN_DIGITS = str.maketrans("0123456789", "٠١٢٣٤٥٦٧٨٩")


def passage(number):
    """Retrieved text, with the lists, colons, blank lines and times that documents have."""
    thing, other = THINGS[number % 11], THINGS[number % 7]
    return [
        f"{PEOPLE[number % 12]} donated a {thing} in {1950 + number}. It is kept on shelf {number}.",
        f"Care of {thing} {number}:\n\n1. Wipe it dry.\n2. Store it beside the {other}.\n\nAsk if in doubt.",
        f"## Opening of room {number}\nOpens: {number % 12}:30\n- Bring the {thing}\n- Leave the {other}",
        f"A {other} is no substitute for a {thing}, says leaflet {number}",
    ][number % 4]


def found(when, least=2, most=4):
    chance = when.turn
    return [passage(number) for number in chance.sample(range(60), chance.randint(least, most))]


def stock(when, rate=0.3):
    chance = when.turn
    return {
        thing: chance.randrange(2, 9) if i % 4 == 1 and chance.random() < 3 * rate else 1
        for i, thing in enumerate(THINGS)
    }


def lines(pattern, pairs):
    return "\n".join(pattern.format(*pair) for pair in pairs)


def recalled(when, least=3, most=3):
    chance = when.turn
    facts = [f"{verb} the {thing}." for thing in THINGS for verb in ("Liked", "Once lost", "Asked about")]
    return "\n".join(f"- {fact}" for fact in chance.sample(facts, chance.randint(least, most)))


def ruled(when):
    return "Notes from the archive are below.\n" + "\n".join(["-" * 12, "\n\n".join(found(when)), "-" * 12])


def sometimes(part, share=0.6):
    return PerTurn(lambda when: part.text(when) if when.turn.uniform(0, 1) * 7 % 1 < share else "")


CLOCK = PerTurn(lambda w: f"Current time: {w.now.isoformat(timespec='milliseconds')}")
SPOKEN_CLOCK = PerTurn(lambda w: f"It is {w.now:%A, %B %d, %Y %I:%M:%S %p}.")
PROFILE = PerChat(lambda w: f"<member>\nName: {w.person}\nCard: {w.number}\nMay borrow tools: yes\n</member>")
TABLE = PerTurn(lambda w: "## Stock\n| item | left |\n|---|---|\n" + lines("| {} | {} |", stock(w).items()))
MEMORIES = PerTurn(lambda w: f"<memories>\n{recalled(w, 2, 5)}\n</memories>")
STATE = PerTurn(lambda w: "Desk state:\n" + json.dumps({"branch": "north", "stock": stock(w), "open": True}, indent=2))
PASSAGES = PerTurn(ruled)
RECORD = PerChat(lambda w: f"Member: {w.person}\nBranch: north\nCard: {w.number}\nTier: basic")

CLOCKS = {
    "sentence that starts with the date": Client([ROLE, PerTurn(lambda w: f"{w.now} is the time."), PROSE], " "),
    "sentence among others without capitals": Client(
        [ROLE.lower(), PerTurn(lambda w: f"it is {w.now:%H:%M:%S}."), PROSE.lower()], " "
    ),
    "first line": Client([CLOCK, RULES], "\n"),
    "last line": Client([RULES, CLOCK], "\n"),
    "last sentence of a bullet": Client([RULES, SPOKEN_CLOCK], " "),
    "between sentences that point elsewhere": Client(
        ["Reply to the following question.", SPOKEN_CLOCK, "Use only the information above.\n\n" + RULES], " "
    ),
    "under a title": Client(["# Desk", CLOCK, PROSE], "\n"),
    "under its own heading": Client([ROLE, PerTurn(lambda w: f"## Time\n{w.now:%H:%M:%S}"), RULES]),
    "with a note": Client([PerTurn(lambda w: f"It is {w.now:%H:%M:%S}. Use this for due dates."), RULES]),
    "under the heading of static text": Client([f"{ROLE}\n\n## Rules", CLOCK, f"\n{PROSE}"], "\n"),
    "under a title with a colon": Client(["Instructions:", CLOCK, PROSE], "\n"),
    "under a title in brackets": Client(["[System]", CLOCK, f"\n{PROSE}"], "\n"),
    "under an underlined title": Client(["Desk\n====", CLOCK, PROSE], "\n"),
    "bare, under the title of the prompt": Client(["# Desk", PerTurn(lambda w: f"{w.now}"), PROSE], "\n"),
    "labelled, under its own heading": Client([ROLE, PerTurn(lambda w: f"## Today\n{CLOCK.text(w)}"), PROSE]),
    "glued to the heading after it": Client([CLOCK, RULES], ""),
    "on the line of the heading after it": Client([CLOCK, RULES], " "),
    "glued to sentences": Client([ROLE, SPOKEN_CLOCK, PROSE], ""),
    "in brackets before the role": Client([PerTurn(lambda w: f"[{w.now}]"), f"You are a clerk.\n{PROSE}"], " "),
    "bullet among a few rules in a tag": Client(
        [
            f"{RULES}\n<extra>",
            PerTurn(lambda w: f"- The current time is {w.now}."),
            rules_in("- Ask for the card to lend the {}.") + "\n</extra>",
        ],
        "\n",
    ),
    "in a tag": Client([PerTurn(lambda w: f"<now>{w.now}</now>"), RULES], "\n"),
    "in brackets": Client([PerTurn(lambda w: f"[{w.now:%Y-%m-%d %H:%M:%S}]"), PROSE], "\n"),
    "bullet among kilobytes of rules": Client(
        [
            "<instructions>\n" + rules_in("- Ask for the member's card before you lend out the {}."),
            PerTurn(lambda w: f"- The current time is {w.now}."),
            rules_in("- Inspect the {} closely when it is brought back.") + "\n</instructions>",
        ],
        "\n",
    ),
    "bullet of a small block": Client(
        [f"{RULES}\n\n<extra>\n- Use Markdown.", PerTurn(lambda w: f"- The time is {w.now}."), f"</extra>\n\n{PROSE}"],
        "\n",
    ),
    "key of a prompt in YAML": Client(
        ["role: lending desk", PerTurn(lambda w: f"now: {w.now}"), "rules:\n" + rules_in("  - Lend the {} with care.")],
        "\n",
    ),
    "seconds since 1970": Client([PerTurn(lambda w: f"timestamp={1_809_000_000 + 6 * w.request}"), PROSE], "\n"),
    "request id": Client([PerTurn(lambda w: f"Request ID: {uuid.UUID(int=w.turn.getrandbits(128))}"), RULES], "\n"),
    "bare id": Client([PerTurn(lambda w: f"{uuid.UUID(int=w.turn.getrandbits(128))}"), PROSE], "\n"),
    "clock and id": Client([CLOCK, PerTurn(lambda w: f"trace_id: 7{w.turn.getrandbits(60):x}"), RULES], "\n"),
    "two clocks apart": Client([CLOCK, RULES, SPOKEN_CLOCK, PROSE]),
    "CRLF": Client([ROLE, CLOCK, RULES.replace("\n", "\r\n")], "\r\n"),
    "CR": Client([ROLE, CLOCK, RULES.replace("\n", "\r")], "\r"),
    "own message": Client([CLOCK, RULES, ROLE], form="messages"),
    "own content part": Client([ROLE, CLOCK, RULES], form="parts"),
    "between rules": Client([ROLE, "---", CLOCK, "---", RULES]),
    "nothing but a clock": Client([CLOCK]),
    "short prompt": Client(["You are a helpful assistant.", SPOKEN_CLOCK], " "),
    "Japanese": Client(
        ["あなたは貸出係です。", PerTurn(lambda w: f"現在は{w.now:%Y年%m月%d日%H時%M分%S秒}です。"), JAPANESE], ""
    ),
    "Chinese": Client([PerTurn(lambda w: f"当前时间：{w.now:%Y年%m月%d日 %H:%M:%S}"), CHINESE], "\n"),
    "Korean": Client(
        ["당신은 대여 담당자입니다.", PerTurn(lambda w: f"지금은 2027. 5. 4. 오전 {w.now:%H:%M:%S}입니다."), PROSE], " "
    ),
    "Arabic": Client(
        ["أنت موظف الإعارة.", PerTurn(lambda w: f"الوقت الآن {w.now:%H:%M:%S}.".translate(EASTERN_DIGITS)), ARABIC], " "
    ),
    "Thai": Client(["คุณเป็นเจ้าหน้าที่ห้องสมุด", PerTurn(lambda w: f"ขณะนี้เวลา {w.now:%H:%M:%S} น."), THAI], " "),
    "Hindi": Client(["आप सहायक हैं।", PerTurn(lambda w: f"अभी समय {w.now:%H:%M:%S} है।"), HINDI], " "),
    "German": Client(
        ["Du bist die Ausleihe.", PerTurn(lambda w: f"Heute ist der 4. Mai 2027, {w.now:%H:%M:%S} Uhr."), GERMAN], " "
    ),
    "French": Client([PerTurn(lambda w: f"Il est {w.now:%H h %M min %S s}."), PROSE], " "),
}

BLOCKS = {
    "Markdown table": Client([ROLE, TABLE, RULES]),
    "Markdown table, lines only": Client([ROLE, TABLE, PROSE], "\n"),
    "table that seldom changes in any one row": Client(
        [
            ROLE,
            PerTurn(
                lambda w: (
                    "Shelves:\n| shelf | state |\n| --- | --- |\n"
                    + lines("| S{} | {} |", [(n, "full" if n == w.turn.randrange(30) else "free") for n in range(30)])
                )
            ),
            RULES,
        ]
    ),
    "table with a heading, a lead-in and a note": Client(
        [
            RULES,
            PerTurn(
                lambda w: (
                    "## Stock\n\nThese items are in:\n\n| item | left |\n|---|---|\n"
                    + lines("| {} | {} |", stock(w).items())
                    + "\n\nLend only what the table above shows."
                )
            ),
            PROSE,
        ]
    ),
    "CSV in a fence": Client(
        [ROLE, PerTurn(lambda w: "## Stock\n```csv\nitem,left\n" + lines("{},{}", stock(w).items()) + "\n```"), RULES],
        "\n",
    ),
    "section of an INI file": Client([PerTurn(lambda w: "[stock]\n" + lines("{} = {}", stock(w).items())), RULES]),
    "sentences in a list": Client(
        [PerTurn(lambda w: "Stock:\n" + lines("- The {} shelf holds {} at present.", stock(w).items())), RULES]
    ),
    "YAML": Client([ROLE, PerTurn(lambda w: "stock:\n" + lines("  {}:\n    left: {}", stock(w).items())), RULES], "\n"),
    "YAML with several keys": Client(
        [PerTurn(lambda w: "branch: north\nstock:\n" + lines("  {}: {}", stock(w).items()) + "\nopen: true"), RULES]
    ),
    "JSON": Client([ROLE, STATE, RULES], "\n"),
    "JSON array": Client(
        [PerTurn(lambda w: "Hits:\n" + json.dumps([{"kind": "doc", "text": t} for t in found(w)], indent=2)), RULES]
    ),
    "Python dict in a tag": Client([RULES, PerTurn(lambda w: f"<state>\n{stock(w)}\n</state>"), PROSE], "\n"),
    "fields": Client([ROLE, PerTurn(lambda w: f"Branch: north\nWaiting: {w.turn.randrange(99)}\nMode: day"), RULES]),
    "fields in bold": Client(
        [ROLE, PerTurn(lambda w: f"### Desk\n**Open:** yes\n**Queue:** {w.request}\n**Mode:** day"), RULES]
    ),
    "fields that all change": Client(
        [ROLE, PerTurn(lambda w: f"**Next ticket:** {w.request}\n**Waiting:** {w.turn.randrange(99)}"), RULES]
    ),
    "JSON of counts": Client([ROLE, PerTurn(lambda w: "State:\n" + json.dumps({"stock": stock(w)}, indent=2)), RULES]),
    "Python dict with ids": Client(
        [RULES, PerTurn(lambda w: f"<state>\n{ {'cart': w.turn.sample(THINGS, 3), 'member_id': w.person} }\n</state>")]
    ),
    "bracketed block of counts": Client(
        [ROLE, PerTurn(lambda w: f"[STATE]\ndesks: 2\nwaiting: {w.turn.randrange(99)}\n[/STATE]"), PROSE], "\n"
    ),
    "title without a colon": Client([ROLE, PerTurn(lambda w: "Relevant documents\n\n" + "\n\n".join(found(w))), RULES]),
    "title without a colon, in Japanese": Client([PerTurn(lambda w: f"お客様の情報\n\n{recalled(w)}"), JAPANESE]),
    "block after an instruction without a full stop": Client([ROLE, "Be brief", MEMORIES, RULES]),
    "block right under an instruction without a full stop": Client([ROLE, "Never guess", MEMORIES, PROSE], "\n"),
    "block in one paragraph with the role": Client(["You are a clerk.", MEMORIES, f"\n{RULES}"], "\n"),
    "counter": Client([PerTurn(lambda w: f"Tokens left: {90_000 - 37 * w.request}"), RULES], "\n"),
    "memories in a tag": Client([RULES, MEMORIES]),
    "memories under a heading": Client([ROLE, PerTurn(lambda w: f"## Remembered\n{recalled(w, 2, 6)}"), RULES]),
    "memories that are partly fixed": Client(
        [PerTurn(lambda w: f"What you remember:\n- Prefers mornings.\n- Has a van.\n{recalled(w)}"), PROSE]
    ),
    "memories with a lead-in and a note": Client(
        [
            ROLE,
            PerTurn(
                lambda w: (
                    f"You have memories of this member:\n\n<past>\n{recalled(w)}\n</past>\n\n"
                    "Note: this information may be out of date. Prefer what the member says now."
                )
            ),
            PROSE,
        ]
    ),
    "nested tags": Client(
        [
            RULES,
            PerTurn(
                lambda w: (
                    "<blocks>\n<human>\n<about>\nWhat is known of the member.\n</about>\n"
                    f"<meta>\n- size={w.turn.randrange(999)}\n- limit=5000\n</meta>\n<value>\n{recalled(w)}\n</value>\n"
                    "</human>\n</blocks>"
                )
            ),
            PROSE,
        ]
    ),
    "tag that is also mentioned in prose": Client(
        ["Facts come in <memories> tags, when there are any.", MEMORIES, RULES]
    ),
    "bracketed block": Client(
        [ROLE, PerTurn(lambda w: f"[STATE]\nopen: yes\nwaiting: {w.turn.randrange(99)}\n[/STATE]"), PROSE], "\n"
    ),
    "passages between rules": Client([PASSAGES, RULES]),
    "passages between rules, CRLF": Client(
        [PerTurn(lambda w: ruled(w).replace("\n", "\r\n")), RULES.replace("\n", "\r\n")], "\r\n\r\n"
    ),
    "passages with numbered markers": Client(
        [
            ROLE,
            PerTurn(lambda w: "Context:\n" + lines("[CONTEXT {0}]:\n{1}\n[END CONTEXT {0}]\n", enumerate(found(w)))),
            RULES,
        ]
    ),
    "passages in tags": Client(
        [PerTurn(lambda w: "Sources:\n" + lines('<source id="{}">\n{}\n</source>', enumerate(found(w, 1, 4)))), RULES]
    ),
    "passages with citation numbers": Client(
        [ROLE, PerTurn(lambda w: "Search results:\n" + lines("[{}] {}", enumerate(found(w, 3, 3), 1))), PROSE]
    ),
    "passages under headings": Client(
        [ROLE, PerTurn(lambda w: "## Documents\n\n" + lines("### Document {}\n{}\n", enumerate(found(w), 1))), RULES]
    ),
    "passages with sources": Client(
        [
            PerTurn(lambda w: "Excerpts:\n" + lines("Source: {}\n{}\n", [(f"file{len(t) % 2}", t) for t in found(w)])),
            RULES,
        ]
    ),
    "passages to the end": Client([RULES, PerTurn(lambda w: "Context: " + "\n\n".join(found(w)))]),
    "passages with nothing around them": Client([PerTurn(lambda w: "\n\n".join(found(w))), RULES]),
    "passages as messages": Client([ROLE, PASSAGES, RULES], form="messages"),
    "passages in Chinese": Client(
        [
            "你是借阅处的助手。",
            PerTurn(
                lambda w: (
                    "参考资料：\n"
                    + lines("【{}】第{}号书架上有新书。请勿移动。", enumerate(w.turn.sample(range(99), 3)))
                )
            ),
            CHINESE,
        ],
        "\n",
    ),
    "passages in Russian": Client(
        [
            PerTurn(lambda w: "Ниже приведены выдержки.\n" + "\n\n".join(found(w)) + "\n\nОпирайтесь на текст выше."),
            RUSSIAN,
        ]
    ),
    "block that comes and goes": Client([ROLE, sometimes(MEMORIES), RULES], form="sparse"),
    "block with a lead-in that comes and goes": Client(
        [ROLE, sometimes(PerTurn(lambda w: f"You remember this of the member:\n\n{recalled(w)}")), RULES], form="sparse"
    ),
    "block that leaves blank lines": Client([ROLE, sometimes(TABLE), RULES]),
    "message that comes and goes": Client([sometimes(PASSAGES), RULES], form="messages"),
    "last block that comes and goes": Client([RULES, sometimes(MEMORIES)], form="sparse"),
}

PROFILES = {
    "section between rules, with a title in capitals": Client(
        [PROSE, "====", PerChat(lambda w: f"MEMBER DETAILS\n\nBranch: north\nCard: {w.number}"), "====", RULES]
    ),
    "a time that is no clock": Client(
        [PerChat(lambda w: f"This member may borrow until {w.conversation * 5 % 24}:{w.number % 60:02}."), RULES]
    ),
    "tagged": Client([PROFILE, RULES]),
    "fields": Client([RECORD, RULES]),
    "fields, lines only": Client([ROLE, RECORD, RULES], "\n"),
    "JSON": Client([PerChat(lambda w: "Member:\n" + json.dumps({"card": w.number, "tier": 1}, indent=2)), RULES]),
    "sentences": Client(
        [PerChat(lambda w: f"You serve {w.person}. Be kind. Their card is {w.number}. Check it."), RULES]
    ),
    "headed paragraph": Client([PerChat(lambda w: f"## Member\nThis is {w.person}.\nThey like short answers."), RULES]),
    "headed section": Client([ROLE, PerChat(lambda w: f"## Member\n- Name: {w.person}\n- Tier: basic"), RULES]),
    "environment": Client(
        [
            ROLE,
            PerChat(lambda w: f"About this machine:\n<env>\n  Folder: /home/u{w.number}\n  OS: linux\n</env>"),
            RULES,
        ],
        "\n",
    ),
    "one tag name twice": Client(
        [
            PerChat(lambda w: f'<context name="git">\nM file{w.number}.py\n\n?? notes\n</context>'),
            f'<context name="rules">\n{PROSE}\n</context>',
        ],
        "\n",
    ),
    "numbered rules": Client(
        [PerChat(lambda w: f"Limits:\n1. Greet.\n2. Lend up to {w.number}.\n3. Obey rule 2."), RULES]
    ),
    "title without a colon": Client([ROLE, PerChat(lambda w: f"Angaben zum Mitglied\n\n{RECORD.text(w)}"), RULES]),
    "one line under a title": Client([ROLE, PerChat(lambda w: f"Member details\nCard: {w.number}"), RULES]),
    "tree of files": Client([ROLE, PerChat(lambda w: f"Files:\n.\n├── src\n│   └── m{w.number}.py\n└── notes"), RULES]),
    "account id": Client([PerChat(lambda w: f"Account ID: acct{w.number}00"), RULES], "\n"),
    "document": Client([ROLE, PerChat(lambda w: f"The member's file:\n{passage(w.conversation * 5)}"), RULES]),
    "content part": Client([PROFILE, RULES], form="parts"),
}

UNTOUCHED = {
    "static": Client([RULES]),
    "profile last": Client([RULES, PROFILE]),
    "two profiles last": Client([RULES, PROFILE, RECORD], form="parts"),
    "profile before a few words": Client([RULES, PROFILE, "Begin."]),
    "title with a time in it": Client([Variant(lambda w: f"# Prices (as of {w.now:%H:%M:%S})"), PROSE]),
    "new day": Client([Variant(lambda w: f"Today is May {4 + w.request // 9}, 2027."), RULES]),
    "rule among many numbered ones": Client(
        [
            "\n".join(
                f"{n}. Check the card before you lend the {thing}, and note it." for n, thing in enumerate(THINGS, 1)
            ),
            Variant(lambda w: f"12. Refuse loans after {w.now:%H:%M:%S}."),
            "13. Rule 12 has no exceptions.",
        ],
        "\n",
    ),
}
