"""For each language, the words by which a text speaks of its own order. They only ever keep text in its place."""

import re
from typing import NamedTuple


class Language(NamedTuple):
    """The patterns are for text in lower case."""

    common: frozenset[str]
    """Frequent words that its neighbours do not share, by which it is recognised."""
    positions: re.Pattern[str]
    """Such as "below this line"."""
    order: re.Pattern[str]
    """Such as "listed cheapest first"."""


def _spaced(common: str, positions: str, order: str) -> Language:
    return Language(frozenset(common.split()), re.compile(rf"\b(?:{positions})\b"), re.compile(rf"\b(?:{order})\b"))


def _unspaced(positions: str, order: str) -> Language:
    return Language(frozenset(), re.compile(positions), re.compile(order))


_NO_AMOUNT = r"(?! [\d$€£])"
# "The following list:" moves together with its list.
_NO_LEAD_IN = r"(?![^\n]{0,200}[:：][ \t\r]*(?:\n|\Z))"
_PARTS = (
    r"(?:section|paragraph|block|part|passage|heading|line|list|instruction|rule|entry|entries|note|text|record"
    r"|example"
    r"|table|item|marker|divider|separator|clause|polic(?:y|ies))s?"
)
_PROMPT = r"(?:this|these|the|your) (?:system )?(?:message|prompt|text|instructions|document|page|brief|briefing|note)"

ENGLISH = _spaced(
    "the and you your with that this are not from when for of it what should if be or have has were which how can"
    " after only they their who does about each any than never there would must where before into",
    rf"(?:above|below|beneath|underneath){_NO_AMOUNT}(?! (?:all|average|zero|freezing))|foregoing|preced(?:es?|ing)"
    rf"|afore\w+|here(?:after|under|inafter)|(?:further|farther|lower|higher) (?:down|up|on)|(?:up|on) top|topmost"
    rf"|(?:at|near|from|towards?) the (?:very )?(?:top|bottom|foot|head)|top to bottom"
    rf"|(?:start|beginning|opening|end|close|rest|remainder|middle) of {_PROMPT}|(?:in|opens|closes"
    rf"|ends) {_PROMPT} (?:with|is)"
    rf"|(?:opens?|begins?|starts?|heads?|closes?|ends?) {_PROMPT}|{_PROMPT} (?:opens|begins|starts|closes|ends)"
    rf"|(?:earlier|later|previous|prior|next|subsequent|first|second|last|final|opening|closing|upper|lower|top"
    rf"|bottom)"
    rf" (?:\w+ )?{_PARTS}|(?:earlier|later|first|last) (?:in {_PROMPT}|here)"
    rf"|(?:after|before|past|under|beyond|until|up to|from|following) (?:this|that|the) (?:\w+ )?(?:{_PARTS}"
    rf"|point|dashes)"
    rf"|from here|(?:up to|until|after|before) here|(?:what|that|which|whatever|everything"
    rf"|anything) (?:follows?|comes)"
    rf"|(?:following|follows){_NO_LEAD_IN}|(?:just|already) (?:given|shown|listed|read)|untrusted",
    r"(?:listed|given|sorted|ordered|arranged|ranked|shown|presented|offered|appears?|comes?|stands?|written"
    r"|stated|placed)"
    r" (?:\w+ ){0,3}(?:first|last|earlier|later)|(?:listed|sorted|ordered|ranked|arranged) (?:in|so|with|by|from)"
    r"|in (?:the |this |that |their )?(?:same |given |exact |\w+ing |\w+al )?(?:order|sequence)(?! to\b)"
    r"|order (?:in which|matters|given|listed|shown)"
    r"|order of (?:preference|priority|precedence|importance|cost|price|the)|one after (?:another|the other)"
    r"|\w+est (?:\w+ )?(?:first|last|to \w+est)|(?:the|a) (?:earlier|later|latter|former|first|last"
    r"|next) (?:one|ones|wins)"
    r"|(?:earlier|later) (?:\w+ )?(?:wins?|overrides?|prevails?|takes?|beats?|replaces?)|down the list",
)
LANGUAGES = {
    "English": ENGLISH,
    "German": _spaced(
        "und nicht ist das ein eine einen mit für auf sie bist dem wenn oder zu von sind werden",
        r"oben\w*|unten\w*|ob(?:ig|er|erst)e\w*|unter(?:e|st)e?[nmrs]?|(?:ober|unter)halb|dar(?:über|unter)"
        r"|anfang|beginn"
        r"|(?:am|ans|zum) (?:ende|schluss)|(?:vor|nach)(?:stehend|angehend|angegangen|herig|folgend)\w*"
        r"|vorig\w*|ab hier|bis hier\w*"
        rf"|(?:nach|vor|unter|über|ab|hinter) diese[rm] \w+|folg(?:t|en|end\w*){_NO_LEAD_IN}"
        r"|(?:erste|letzte|nächste|spätere|frühere)\w* (?:abschnitt|absatz|teil|block|zeile|regel|anweisung"
        r"|eintrag)\w*",
        r"reihenfolge|der reihe nach|nacheinander|sortiert|geordnet|aufgeführt|aufgelistet|vorrang|(?:später"
        r"|früher)e\w*"
        r"|\w+ste\w* (?:\w+ )?zuerst|steh\w+ (?:\w+ )?(?:zuerst|zuletzt|vorne?|hinten)",
    ),
    "French": _spaced(
        "et vous est une pour dans avec pas aux sur votre ne sont ou au qui êtes",
        r"(?:ci|au|en)[- ](?:dess[ou]+s|après|avant|haut|bas|tête)|plus (?:haut|bas|loin)|précéd\w+|précède\w*|début"
        rf"|fin d[eu]|qui sui\w+|à partir d'ici|(?:après|avant|sous) cette? \w+|suivante?s?{_NO_LEAD_IN}"
        r"|(?:premi|derni)\w+ (?:section|paragraphe|partie|bloc|ligne|règle|consigne)s?",
        r"ordre|trié\w*|classé\w*|listé\w*|rangé\w*|l'emporte\w*|préva\w+|en (?:premier|dernier)|(?:la"
        r"|le) derni\w+|ultérieur\w*",
    ),
    "Spanish": _spaced(
        "y los las con para por eres cuando sus muy pero usted nunca sin su lo hay",
        r"arriba|abajo|debajo|encima|anterior\w*|posterior\w*|preced\w+|más adelante|(?:principio|inicio"
        r"|comienzo|final) de\w*"
        r"|parte (?:superior|inferior)|que siguen?|a partir de (?:aquí|est\w+)|(?:después|antes"
        r"|tras) (?:de )?est[ae] \w+"
        rf"|(?:siguientes?|a continuación){_NO_LEAD_IN}"
        r"|(?:primer|últim)\w* (?:sección|párrafo|parte|bloque|línea|regla|apartado)",
        r"(?:en|el|ese|este|por) orden|ordenad\w+|listad[ao]s|enumerad\w+|prevalec\w+|la última|el último|aparecen?",
    ),
    "Portuguese": _spaced(
        "você não uma com os em são seu sua ao às é dos das",
        r"acima|abaixo|em ?(?:cima|baixo)|topo|anterior\w*|posterior\w*|preced\w+|adiante|(?:início|começo|fim"
        r"|final) d\w+"
        r"|que (?:se )?segu\w+|a partir d(?:aqui|est\w+)|(?:após|depois|antes) d?est[ae] \w+"
        rf"|(?:seguintes?|a seguir){_NO_LEAD_IN}"
        r"|(?:primeir|últim|próxim)\w+ (?:sec?ção|parágrafo|parte|bloco|linha|regra)",
        r"ordem|ordenad\w+|listad\w+|prevalec\w+|a última|o último|aparecem?",
    ),
    "Italian": _spaced(
        "il che di non sei gli della delle sono nel alla è ogni degli",
        r"sopra\w*|sotto(?:stant\w+)?|in (?:alto|basso|cima|fondo|testa)|preced\w+|successiv\w+|più (?:avanti|giù|su)"
        r"|inizio|fine d\w+|che segu\w+|da qui|(?:dopo|prima di) quest[ao] \w+"
        rf"|(?:seguent[ei]|di seguito){_NO_LEAD_IN}"
        r"|(?:prim|ultim|prossim)\w (?:sezione|paragrafo|parte|blocco|riga|regola)",
        r"(?:in|nell'|quest'|l') ?ordine|ordinat\w+|elencat\w+|preval\w+|l'ultim\w|per prim\w",
    ),
    "Dutch": _spaced(
        "het een niet voor zijn bent wordt naar geen ook uw bij",
        r"(?:hier|daar)(?:boven|onder|na|voor)|(?:boven|onder)(?:aan|in|staand\w*|ste)|verderop|voorgaand\w*|vorige"
        rf"|(?:begin|einde?) van|wat volgt|vanaf hier|(?:na|voor|onder|boven) deze \w+|volgende{_NO_LEAD_IN}"
        r"|(?:eerste|laatste) (?:sectie|alinea|deel|blok|regel)",
        r"volgorde|gesorteerd|gerangschikt|geordend|voorrang|latere|eerdere|\w+ste eerst|de laatste",
    ),
    "Russian": _spaced(
        "",
        r"выше\w*|ниже\w*|[вс]верху|наверху|внизу|снизу|предыдущ\w+|последующ\w+|далее|дальше"
        r"|в (?:самом )?(?:начале|конце)"
        rf"|(?:после|до|под|над|перед) эт\w+ \w+|следующ\w+{_NO_LEAD_IN}"
        r"|(?:перв|последн)\w+ (?:раздел|абзац|част|блок|строк|правил)\w*",
        r"поряд[ко]\w*|по очереди|отсортирован\w*|упорядочен\w*|перечислен\w*|приоритет\w*|поздн\w+|идут",
    ),
    "Chinese": _unspaced(
        rf"[上下前后後][面方文述]|以上|[以如]下{_NO_LEAD_IN}|[顶頂底]部|开头|開頭|末尾|[结結]尾|最[上下]"
        r"|[此这這本该該].{0,4}[之以][上下前后後]|[上下前后後第]一(?:[节節段行条條]|部分)|最[后後]一",
        r"[顺順次排]序|排列|排在|依次|列出的|[优優]先|靠[前后後]|在[前后後]",
    ),
    "Japanese": _unspaced(
        rf"[上下前後][記述]|以上の|以[降後]|(?:以下|次)の{_NO_LEAD_IN}|[上下][のにで部]|冒頭|先頭|末尾|文末"
        r"|より[上下前後]|(?:最初|最後|[前後])の(?:セクション|段落|節|項|行|部分|指示|ルール)|ここ(?:から|まで)",
        r"順|並[んべび]|優先|[先後]に(?:書|記|ある|出)",
    ),
    "Korean": _unspaced(
        r"(?<!\w)위[의에 쪽]|아래|상[단기]|하단|맨 ?[위앞뒤끝]|앞[의서에]|뒤[의에]|이[후하]|나중"
        rf"|다음{_NO_LEAD_IN}|(?:첫|마지막|이전).{{0,4}}(?:섹션|단락|부분|줄|항목)",
        r"순서|순으로|순위|정렬|나열|우선|차례",
    ),
}
_LETTERS = {"Russian": "[а-яё]", "Japanese": "[ぁ-ヿ]", "Korean": "[가-힣]", "Chinese": "[一-鿿]"}
SCRIPTS = {name: re.compile(letters) for name, letters in _LETTERS.items()}
"""These are recognised by their letters."""

TOOLS = re.compile(
    r"tool|fun[ckç]|funzion|werkzeug|outil|fonction|rramenta|rramienta|strument|инструмент|функци|工具|ツール|도구"
)
POINTS_AT_NEIGHBOUR = re.compile(
    r".{0,60}?(?:\b(?:th[eo]se|this (?:information|data|list|table|value|context|time|date)|use (?:it|this"
    r"|them)|diese\w?"
    r"|ces|cette|est[ao]s|quest[ei]|deze|эт[иа])\b|这些|這些|これら|이 정보)",
    re.IGNORECASE,
)
"""Matches the start of a sentence such as "Never suggest these", in any of the languages."""
