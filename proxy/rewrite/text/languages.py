"""For each language, the words by which a text speaks of its own order. They only ever keep text in its place."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

# "The following list:" moves together with its list, and "above 50" is no position.
_SHORTHANDS = {"<no colon>": r"(?![^\n.。]{0,200}[:：])", "<no amount>": r"(?! (?:de |the age of )?[\d$€£])"}


class Sense(Enum):
    EVERYDAY = auto()
    ORDER = auto()
    POSITION = auto()
    PLACE = auto()


@dataclass
class Language:
    """The patterns are for text in lower case. The first four are lists, and each entry starts with a plain letter."""

    everyday: str
    """Such as "above all", which only looks like one of the others."""
    order: str
    """Such as "cheapest first", which may be said of the text or of the tools."""
    positions: str
    """Such as "further down"."""
    places: str
    """Such as "last", which counts only next to one of `parts`, or in a sentence with one of `topics`."""
    parts: str
    topics: str
    common: str = ""
    """Frequent words, by which it is recognised."""
    shared: str = ""
    """Frequent words that a language with no list has too, as Galician has many of Spanish and Portuguese."""
    letters: str = ""
    """Or its script."""
    spaced: bool = True

    def phrases(self, text: str) -> Iterator[tuple[Sense, int, int]]:
        """Each with its start and its end. The text must start with a space."""
        pattern, senses = self._phrases
        for found in pattern.finditer(text):
            yield senses[found.lastindex or 0], found.start() + self.spaced, found.end()

    @cached_property
    def part_after(self) -> re.Pattern[str]:
        """Matches from the end of a place."""
        return re.compile(rf"(?: [^\W\d]+){{0,2}} (?:{self.parts})\b" if self.spaced else rf".{{0,4}}(?:{self.parts})")

    @cached_property
    def part_before(self) -> re.Pattern[str]:
        """Is found in the text up to a place."""
        return re.compile(rf"\b(?:{self.parts}) $" if self.spaced else rf"(?:{self.parts}).{{0,3}}$")

    @cached_property
    def topic(self) -> re.Pattern[str]:
        return re.compile(rf"\W({self.topics})\b" if self.spaced else f"({self.topics})")

    @cached_property
    def _phrases(self) -> tuple[re.Pattern[str], list[Sense]]:
        """One pattern that branches on the first letter, which is several times faster. A group ends each entry."""
        by_letter: defaultdict[str, list[tuple[str, Sense]]] = defaultdict(list)
        for sense, entries in zip(Sense, (self.everyday, self.order, self.positions, self.places), strict=True):
            for entry in entries.split(", "):
                by_letter[entry[0]].append((entry[1:], sense))
        start, end = (r"\W", r"\b") if self.spaced else ("", "")
        branches = (f"{letter}(?:{'|'.join(f'{rest}{end}()' for rest, _ in own)})" for letter, own in by_letter.items())
        pattern = f"{start}(?:{'|'.join(branches)})"
        for shorthand, meaning in _SHORTHANDS.items():
            pattern = pattern.replace(shorthand, meaning)
        return re.compile(pattern), [Sense.EVERYDAY, *(sense for own in by_letter.values() for _, sense in own)]


LANGUAGES = {
    "English": Language(
        everyday="above all, above average, below (?:average|zero|freezing), in order to, "
        "the following (?:day|week|month|year|morning)s?, by following, when following, before you, after you, "
        "one step after another",
        order=r"in (?!the order[.,;])(?:the |this |that |their )?(?:same |given |exact |listed |\w+ing "
        r"|\w+al )?(?:order|sequence)(?= (?:of|given|listed|shown|in which|they|that|from|until|and)\b|[.,;:\n]), "
        "order (?:in which|matters|given|listed|shown), "
        "order of (?:preference|priority|precedence|importance|cost|price|the), one after (?:another|the other), "
        r"first(?<=est first), last(?<=est last), to(?<=est to) (?:the )?(?:\w+est|most|least), "
        r"most (?:\w+ )?to (?:the )?least, least (?:\w+ )?to (?:the )?most, listed (?:in|so|with|by|from), "
        r"sorted (?:by (?!the \w+er\b)|in|from|so|with)\w*, ranked, ordered (?:by|from|so), "
        r"arranged (?:in|so|by|from), down the (?:\w+ )?list, "
        r"the (?:earlier|later|latter|former|first|last|next) (?:one|ones)(?! [a-z]+s\b), first to last, "
        "in turn(?=[.,;]| until), by (?:rising|falling|(?:in|de)creasing|(?:a|de)scending), ascending, descending, "
        r"the (?:first|second|last|earlier|later)(?=[.;]| (?:is|wins|applies|counts)\b), work your way (?:down|up), "
        "in the (?:order|sequence) (?:provided|presented|defined|declared|offered), a ranking",
        positions="above<no amount>, below<no amount>, beneath, underneath, foregoing, precedes?, preceding, "
        r"afore\w+, here(?:after|under|inafter), f[ua]rther (?:down|up|on), lower down, higher up, up top, "
        "on top(?! of), topmost, uppermost, "
        r"the (?:very )?(?:top|bottom)(?=[.,;:]| (?:is|are|of th|and|to|[\w-]+ (?:is|are)\b)), "
        "at the (?:very )?(?:top|bottom|foot|head), top to bottom, from here, from (?:this|that) point, up to here, "
        "so far in this, what(?:ever)? (?:follows|comes (?:next|after|before)), "
        "that (?:follows?|comes? (?:next|after|before))<no colon>, which follows?<no colon>, "
        r"everything (?:after|before|past|else here), anything (?:after|before|past) th\w+, the following<no colon>, "
        "follows(?=[.,;]), just (?:given|shown|listed|read|saw|seen), already (?:shown|listed), untrusted, "
        "at the (?:very )?(?:start|beginning|outset)(?! of), after this(?=[.,;]), before this(?=[.,;]), ends? here, "
        "begins? (?:here|now), starts? here, "
        r"near(?:er|est)? (?:to )?the (?:top|bottom|start|beginning|end)(?! of (?!th[ie]se?\b)), "
        "about to (?:read|see), the (?:divider|separator|preamble|dashes), dashed line, dotted line, "
        "horizontal (?:rule|line), row of (?:dashes|asterisks|stars|hyphens), "
        "the (?:first|second|upper|lower) half(?! of), very (?:first|last), "
        "closer to the (?:top|bottom|start|beginning|end)(?! of)",
        places="first, last, second(?= (?:sect|para|block|part|rule|instr)), "
        "final(?= (?:say|sect|para|block|part|line|rule|instr)), next, previous, prior, earl(?:ier|iest), later, "
        "subsequent, following, follows?(?= th[ie]se? (?:line|sentence|point)), before, after, past, beyond, under, "
        "until, up to, top, bottom, upper, lower, higher, starts, the start, begin(?:s|ning), open(?:s|ing), heads, "
        "ends, the end, clos(?:es|ing), rest, remain(?:der|ing), middle, sequence, position, afterwards?, initial, "
        "most recent(?:ly)?, the head",
        parts="sections?|paragraphs?|blocks?|parts?|passages?|headings?|lines?|lists?|entry|entries|notes?|text"
        "|records?|examples?|tables?|markers?|dashes|clauses?|polic(?:y|ies)|sentence|this point|here|tools?"
        "|functions?",
        topics="(?:this|these) (?:system )?(?:message|prompt|text|instructions|document|page|brief|briefing|note)"
        r"|system (?:message|prompt)|sections?|divider|separator|overrid\w+|overrul\w+|supersed\w+|outrank\w*|trumps?"
        r"|wins?|beats?|prevails?|precedence|priority over|conflict\w*(?! with)|disagree\w*|contradict\w*|clash\w*"
        "|listed|(?:shown|given|written|stated|placed|printed|mentioned|quoted|pasted|described|appears?|comes?"
        r"|stands?|read|see|saw) (?:first|last|earlier|later|next|before|after\w*|at the|most)|rules?(?! of)"
        r"|instructions?|trust\w*|obey\w*|final say|authority|samples?|genuine|amends?|collid\w+|at odds|authoritative"
        r"|real|fictiti\w+|made up|the others|you were (?:told|given|shown)|(?:came|defined|declared) (?:first|last"
        "|earlier|later|before|after)|last word|appended",
        common="the and you your with that this are not from when it what should if or have has were which how can "
        "after only they their who does about each any than never there would must where before into will use",
        shared="for of be",
    ),
    "German": Language(
        everyday=r"folgenden (?:tag|woche|monat)\w*",
        order="reihenfolge, rangfolge, der reihe nach, sortiert, geordnet, zuerst(?<=ste zuerst), "
        r"zuerst(?<=sten zuerst), zum \w+sten, später(?:e|er|es)(?=[.,]| gilt), nacheinander, aufsteigend\w*, "
        r"absteigend\w*, letzte(?<=d\w\w letzte)(?=[.,;]), erste(?<=d\w\w erste)(?=[.,;])",
        positions=r"oben\w*, unten\w*, ob(?:ig|er|erst)e\w*, unter(?:e|st)e?[nmrs]?, oberhalb, unterhalb, "
        r"vor(?:stehend|angehend|angegangen|genannt)\w*, nach(?:stehend|folgend)\w*<no colon>, ab hier, von hier an, "
        r"bis hier\w*, eingangs, folg(?:t|end\w*)<no colon>, weiter (?:hinten|vorne?), "
        r"ganz (?:hinten|vorne?|am anfang|am ende), nicht vertrauenswürdig\w*",
        places=r"erste\w*, letzte\w*, nächste\w*, später\w*, früher\w*, vor(?:ig|herig)\w*, zuerst, zuletzt, "
        r"anfang\w*, beginn\w*, ende\w*, schluss, rest\w*, nach, vor, unter, über, ab, hinter, "
        r"da(?:nach|vor|rüber|runter), vorne?, hinten",
        parts=r"teil|block|zeilen?|linie|eintrag|text\w*|liste|satz|stelle|tools?|werkzeug\w*|strich\w*|überschrift",
        topics=r"diese[rsm]? (?:nachricht|prompt|text)\w*|abschnitt\w*|absatz|vorrang|widerspr\w+|konflikt\w*|gewinnt"
        r"|überschreib\w+|genannte?\w?|aufgeführt\w*|aufgelistet|gezeigt\w*|regeln?|anweisung\w*|vertrauen\w*"
        r"|beispiele?|echte?|trenn(?:strich|linie)\w*|geht vor|kollid\w+|stehende?\w?|vorgaben?|muster|maßgeblich\w*"
        "|übrigen",
        common="und nicht ist das eine einen mit für auf sie bist dem wenn oder zu von sind werden vom bei gilt "
        "alles wird kann keine im aus des",
        shared="die ein der nach nur",
    ),
    "French": Language(
        everyday="jour suivant, mois suivant, semaine suivante",
        order=r"l'ordre, cet ordre, par ordre, trié\w*, classé\w*, rangé\w*, du (?:moins|plus) \w+ au, "
        r"de la (?:moins|plus) \w+ à, l'une? après l'autre, croissante?, décroissante?, "
        r"l[ea] (?:derni|premi)\w+(?=[.,;])",
        positions="ci[- ](?:dess[ou]+s|après|avant), au[- ]dess[ou]+s<no amount>, "
        r"en (?:dess[ou]+s|haut|bas|tête)<no amount>, plus (?:haut|bas|loin), précède\w*, susmentionn\w+, "
        r"qui sui\w+<no colon>, partir d'ici, suivante?s?<no colon>, au (?:tout )?début(?! d), non fiables?",
        places=r"premi\w+, derni\w+, précédent\w*, ultérieur\w*, début, fin, après, avant, sous, reste, suite, ouvre, "
        r"commence, d'abord, tardi\w+, seconde?(?=[.,;]), prochain\w*",
        parts="parties?|blocs?|lignes?|texte|liste|phrase|outils?|tirets|titre",
        topics=r"ce (?:message|prompt|texte)|sections?|paragraphes?|emporte\w*|préva\w+|prime\w*|conflit|contradi\w+"
        r"|contredi\w+|listé\w*|figure\w*|moins chers?|règles?|consignes?|instructions?|placée?s?|située?s?"
        r"|indiquée?s?|citée?s?|fiables?|confiance|exemples|priorité|vien(?:t|nent)|diverg\w+|oppos\w+|désaccord"
        r"|réel(?:le)?s?|ficti\w+|fait foi|les autres",
        common="vous est une pour dans avec aux sur votre sont êtes ce cette elle à des être peut doit il",
        shared="et pas ne ou au qui les le du cas",
    ),
    "Spanish": Language(
        everyday=r"día (?:siguiente|anterior), mes siguiente, semana siguiente, debajo de \d+, encima de (?:\d+|todo)",
        order=r"en (?:el |ese |este )?orden, por orden, el orden, ordenad\w+, de (?:la |el )?(?:más|menos) \w+ a, "
        r"del (?:más|menos) \w+ al, de (?:menor|mayor) a, un[oa] tras otr[oa], ascendente, descendente, creciente, "
        "la (?:últim|primer)a(?=[.,;]), el (?:últim|primer)o(?=[.,;])",
        positions="arriba, abajo, debajo, encima, más adelante, parte (?:superior|inferior), que siguen?<no colon>, "
        "partir de aquí, desde aquí, de aquí en, lo anterior, siguientes?<no colon>, a continuación<no colon>, "
        "al (?:principio|comienzo|inicio)(?! de), no (?:con)?fiables?",
        places=r"primer\w*, últim\w+, anterior\w*, posterior\w*, preced\w+, principio, inicio, comienzo, final, "
        r"después, antes, tras, bajo, partir, resto, abre, empieza, encabeza, próxim\w+",
        parts="partes?|bloques?|líneas?|normas?|texto|lista|frase|punto|herramientas?|guiones|raya|título|encabezado",
        topics=r"este (?:mensaje|prompt|texto)|secci[oó]n\w*|párrafos?|apartados?|prevalec\w+|gana|manda|prioridad"
        r"|conflicto|contradi\w+|listad[ao]s|enumerad\w+|aparec\w+|más barat\w+|reglas?|instrucci\w+|dich[oa]s?"
        r"|mostrad\w+|citad\w+|escrit[oa]s?|fia(?:r|bles?)|confiables?|ejemplos|anulan?|vienen?|choca\w*|discrep\w+"
        r"|real(?:es)?|fictici\w+|normas|figura\w*|l[ao]s demás",
        common="y los las eres cuando sus muy pero usted sin hay esté puede puedes tiene más esto también hasta ya "
        "cualquier hacer siempre después aunque",
        shared="con para por nunca su lo el del es una está",
    ),
    "Portuguese": Language(
        everyday=r"dia (?:seguinte|anterior), mês seguinte, semana seguinte, acima de (?:\d+|tudo), abaixo de \d+",
        order=r"ordem, ordenad\w+, d[ao] (?:mais|menos) \w+ (?:para|ao?|à), crescente, decrescente, "
        "a (?:últim|primeir)a(?=[.,;]), o (?:últim|primeir)o(?=[.,;])",
        positions=r"acima, abaixo, em ?(?:cima|baixo), topo, adiante, daqui, que (?:se )?segu\w+<no colon>, "
        r"seguintes?<no colon>, a seguir<no colon>, no (?:início|começo)(?! d), não confiáve\w+",
        places=r"primeir\w+, últim\w+, próxim\w+, anterior\w*, posterior\w*, preced\w+, início, começo, fim, final, "
        "após, depois, antes, partir, resto, restante, abre, começa, mais recente",
        parts="partes?|blocos?|linhas?|texto|lista|frase|ponto|ferramentas?|traços|título",
        topics=r"d?est[ae] (?:mensagem|prompt|texto)|sec?ç(?:ão|ões)|parágrafos?|prevalec\w+|vale [ao]|vence"
        r"|prioridade|conflito|contradi\w+|listad\w+|aparec\w+|mais barat\w+|regras?|instruç\w+|mostrad\w+|citad\w+"
        r"|escrit[oa]s?|confiáve\w+|exemplos|anulam?|v[eê]m|vier|colid\w+|diverg\w+|real|reais|fictíci\w+|normas"
        "|[ao]s outr[ao]s",
        common="você não uma um com em são sua às pelo pela tudo até mais tem já sem quando à também muito isso "
        "qualquer depois ainda há",
        shared="os seu ao é dos das da desta deste pode para por ou está",
    ),
    "Italian": Language(
        everyday="giorno seguente, settimana seguente, soprattutto",
        order=r"in ordine, nell'ordine, in quest\w* ?'?ordine, ordinat[ei] (?:per|da\w*|in), "
        r"dal(?:la)? (?:più|meno) \w+ al\w*, crescente, decrescente, l'ultim[ao](?=[.,;])",
        positions=r"sopra\w*<no amount>, sotto(?:stant\w+)?<no amount>, in (?:alto|basso|cima|fondo|testa), "
        r"più (?:avanti|giù|su), da qui, suddett\w, che segu\w+<no colon>, seguent[ei]<no colon>, "
        r"di seguito<no colon>, all'inizio(?! d), non (?:affidabil|attendibil)\w",
        places=r"prim[aoie], ultim\w, prossim\w, preced\w+, successiv\w, inizio, fine, dopo, resto, apre, inizia",
        parts=r"part[ei]|blocc\w+|rig\w+|linea|testo|elenco|frase|punto|strument[oi]|trattini|titolo",
        topics=r"questo (?:messaggio|prompt|testo)|sezion[ei]|paragraf[oi]|preval\w+|vince|precedenza|conflitto"
        r"|contraddi\w+|elencat\w+|compar\w+|più economic\w+|regol[ae]|istruzion[ei]|riportat\w|mostrat\w|citat\w"
        r"|scritt\w|affidabil\w|attendibil\w|esempi|la meglio|viene (?:dopo|prima)|contrasto|real[ei]|fittizi\w*|norme"
        r"|fa fede|indicat\w|le altre|gli altri",
        common="il di gli della delle sono nel alla è ogni degli dal questo questa può essere più",
        shared="che non sei",
    ),
    "Dutch": Language(
        everyday="volgende (?:dag|week|maand|keer|werkdag)",
        order=r"volgorde, gesorteerd, gerangschikt, geordend, eerst(?<=ste eerst), van goedkoop\w* naar, oplopend\w*, "
        r"aflopend\w*, het (?:laatste|eerste)(?=[.,;]), de (?:laatste|eerste)(?=[.,;])",
        positions=r"hier(?:boven|onder|na), boven(?:aan|in|staand\w*|ste), onder(?:aan|in|staand\w*|ste), verderop, "
        r"voorgaand\w*, wat volgt, vanaf hier, volgende<no colon>, aan het begin(?! van)",
        places=r"eerste?, laatste?, latere?, eerdere?, vorige, begin\w*, einde?, na, onder, boven, rest, "
        r"daar(?:na|voor|onder|boven), vooraan",
        parts="deel|blok|regels?|lijn|streep|tekst|lijst|zin|tools?|streepjes|kop|kopje",
        topics=r"d(?:it|eze) (?:bericht|prompt|tekst)|secties?|alinea|onderdeel|voorrang|wint|tegenspr\w+|conflict\w*"
        r"|strijdig\w*|genoemd\w*|instructies?|getoond\w*|vermeld\w*|(?:on)?betrouwbaar|voorbeelden|echte|gaa[tn] voor"
        r"|(?:later|eerder|eerst|erna) (?:komt|staat)|botsen|echt|verzonnen|fictie\w+|de andere|de overige",
        common="niet voor zijn bent wordt worden naar uw bij deze je heeft door geen een",
        shared="het ook van op",
    ),
    "Russian": Language(
        everyday=r"следующ\w+ (?:день|недел|месяц|раз\b)\w*, всё в порядке, все в порядке",
        order=r"поряд[ко]\w*, по очереди, отсортирован\w*, упорядочен\w*, по (?:возрастанию|убыванию), "
        r"от (?:\w+ ){1,2}к, начиная с сам\w+, последн(?:ее|ий|яя)(?=[.,;])",
        positions=r"выше\w*<no amount>, ниже\w*<no amount>, вверху, сверху, наверху, внизу, снизу, верхн\w+, нижн\w+, "
        r"далее, дальше, отсюда, следующ\w+<no colon>, за (?:черт|лини)\w+, недоверенн\w+",
        places=r"перв\w+, последн\w+, предыдущ\w+, последующ\w+, поздн\w+, позже, ранн\w+, раньше, начал\w+, сначала, "
        r"конц\w+, после, до, под, над, перед, остальн\w+",
        parts=r"част[ьи]|блок\w*|строк\w*|черт\w+|лини\w+|текст\w*|списк\w+|инструмент\w*|запис\w+|заголов\w+",
        topics=r"это\w+ (?:сообщени|промпт|текст)\w+|раздел\w*|абзац\w*|приоритет\w*|противореч\w+|конфликт\w*|важнее"
        r"|перечислен\w*|идут|указан\w*|правил(?:о|а|ам?и?)?|инструкци\w+|приведён\w*|привед[её]нн\w+|написан\w*"
        r"|довер\w+|примеры|отменя\w+|расход[яи]тся|настоящ\w+|вымышлен\w*",
        letters="[а-яё]",
    ),
    "Chinese": Language(
        everyday="元以[上下], 岁以[上下], 歲以[上下]",
        order="顺序, 順序, 次序, 排[序列在], 依次, 靠[前后後], 从.{1,3}到[高低贵], 由.{1,3}到[高低贵], "
        "在[前后後][，。的], 从最, 從最",
        positions=r"上[面方文述], 下[面方文述]<no colon>, 前[面文述], 后[面文], 後[面文], 以上(?<![\d个天次年]以上), "
        r"以下(?<![\d个天次年]以下)<no colon>, 如下<no colon>, 顶[部端], 頂[部端], 底部, 最[上下], 最[前后後]面, "
        "后出现, 後出現, 先出[现現], 不可信",
        places="开[头始], 開[頭始], 末尾, 结尾, 結尾, 之[前后後上下], 以[前后後], 最[前后後先], 第一, 上一, 下一, "
        "前一, 后[一者], 後[一者], 其余, 较[前后晚早], 往[下后]",
        parts="[节節段行线線]|部分|内容|內容|文[本字]|此|这里|工具|标题|標題",
        topics="[本此这這该][条則]?(?:消息|訊息|提示)|章节|段落|[优優]先|为准|為準|[冲衝]突|矛盾|覆盖|列出|规则|規則"
        "|指令|示例|可信|分[隔割][线線符]|[给給]出|效力|不一致|真[实實]|[虚虛][构構]|列表|最便宜",
        letters="[一-鿿]",
        spaced=False,
    ),
    "Japanese": Language(
        everyday=r"次の[日週月], 手順, 以[上下](?<=[\d円歳日回個]以[上下])",
        order="順, 並[んべび], いものから, なものから, 後のもの, 先のもの",
        positions="上[記述], 下[記述]<no colon>, 前[記述], 後[記述], 以上の, 以下<no colon>, 次の<no colon>, "
        "上(?<![一-鿿]上)[のに部], 下(?<![一-鿿]下)[のに部], 一番[上下], 最[上下], 冒頭, 先頭, 末尾, より[上下], "
        "ここ(?:から|まで|より)",
        places="最[初後], 以[降後], 前[のには], 後[のにろは], 先[のに], より[前後], 残り, あとの",
        parts="[節項行線]|部分|指示|ルール|規則|文章|テキスト|ツール|[書記]|見出し",
        topics="この(?:メッセージ|プロンプト|文)|セクション|段落|優先|矛盾|競合|上書き|示した|示され|区切り|信頼|信用"
        "|本物|食い違|架空|実際の|載って|ほかは",
        letters="[ぁ-ヿ]",
        spaced=False,
    ),
    "Korean": Language(
        everyday="다음 ?[날주달]",
        order="순서, 순으로, 정렬, 나열, 차례, 것부터, 나중 것, 것이 먼저",
        positions=r"위(?<!\w위)[의에 쪽], 아래, 상[단기], 하단, 맨 ?[위앞뒤끝], 앞[의서], 뒤의, 여기(?:서)?부터, "
        r"다음<no colon>, 밑[의에]",
        places="첫, 처음, 시작, 마지막, 이[전후하], 나중, 먼저, 앞[에쪽], 뒤[에쪽], 끝, 나머지",
        parts="부분|줄|항목|규칙|지침|내용|도구|점선|절|제목",
        topics="이 (?:메시지|프롬프트)|섹션|단락|우선|충돌|모순|상충|나오는|나온|제시된|적힌|구분선|신뢰|예시|어긋"
        "|진짜|가짜|나머지는",
        letters="[가-힣]",
        spaced=False,
    ),
}

_FOREIGN = (
    "'n acest acestei acestui adalah af agus ainult això ako altyd alábbi amb ang aquest aquesta asseblief atas atau "
    "att av az aínda aŭ baie bawah behar bhfuil bir bu calquera cando coa csak cun các của dacă dalt dari dels dengan "
    "denne despois det devas dhe din dié dun dunha edo egy ei eich els enriba este està ett että ez fenti "
    "hierdie hii hogy hulle ikke ile ini inte itaas için jako jest jeśli jos jou jsou jy kaj katika không koji kui "
    "kuin kundens kuwa kwa lub là mae mga moi mutta máis més nebo nedanför nedenfor nederst ng nie nije një només "
    "nunha në níl och od og olan olarak ole olla oraz ostala ovanför ovat ove ovenfor ovo pada pentru però podle "
    "pokud pola povas przez på për quan që s'ha sen seva się skal slegs som sporočila sunt són súa są tamén tej teva "
    "tidak til tiu tá tämä tämän této të túa unha untuk vagy ve veya vir voorbeelde và või wa wedi xa yang yllä "
    "yn yr är és överst ĉi że și ако като към са се това този трябва ще"
)
FOREIGN_WORDS = frozenset(_FOREIGN.split())
"""Frequent words of languages that have no list."""

TOOLS = re.compile(
    r"tool|fun[ckç]|funzion|werkzeug|outil|fonction|rramenta|rramienta|strument|инструмент|функци|工具|ツール|도구"
)
POINTS_AT_NEIGHBOUR = re.compile(
    r"(?:that|then|otherwise|finally|dies|dann|sonst|danach|ce|ceci|cela|sinon|ensuite|puis|es[st]?[aeo]|is[st]o|luego"
    r"|senão|quest[ao]|altrimenti|poi|dit|anders|daarna|это|этот|иначе|затем)\b|否则|然后|这[个是]|這[個是]|[そこ]れ|이것"
    r"|(?!you )[^.!?]{0,32}\b(?:it|them)(?= to\b|[.,;])"
    r"|.{0,60}?(?:\b(?:th[eo]se|this (?:is|information|data|list|table|value|context|time|date)|use (?:it|this|them)"
    r"|diese\w?|ces|cette|est[ao]s|quest[ei]|deze|эт[иа])\b|这些|這些|これら|이 정보)",
    re.IGNORECASE,
)
"""Matches the start of a sentence such as "Never suggest these" or "Otherwise, ask", in any of the languages."""
