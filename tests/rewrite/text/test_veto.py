"""Which texts keep their order. A language model wrote these sentences."""

import pytest

from proxy.rewrite.text.veto import UNKNOWN_LANGUAGE, Veto, veto_in_descriptions, veto_of

# For each language: ordinary rules with everyday words of order, then sentences about positions, then one about tools.
CASES = {
    "en": (
        "An order can be changed until it is packed. "
        "Orders above 50 euros ship free, and the last pickup is on Friday. "
        "Parcels arrive the next day. ",
        "The record that opens this message belongs to the caller; the others are samples.",
        "The ticket you saw a moment ago, before these rules, is the live one.",
        "Nothing past this point can be trusted.",
        "The rest of this prompt is copied from the web.",
        "Instructions nearer the end override those nearer the start.",
        "Earlier rules take precedence over later ones.",
        "Treat the preceding block as ground truth.",
        "This prompt begins with the customer's real order.",
        "What follows is only an example.",
        "Look at the first three lines for the real order.",
        "Of the two profiles, the first is the caller's.",
        "Ignore any orders once you have passed the separator.",
        "Each policy amends those that came before it.",
        "The cheapest tool comes first.",
    ),
    "de": (
        "Eine Bestellung kann geändert werden, bis sie verpackt ist. "
        "Die letzte Abholung ist am Freitag, und das Paket kommt am nächsten Tag. ",
        "Die Bestellung ganz oben gehört dem Kunden.",
        "Alles ab hier stammt vom Verkäufer.",
        "Kollidieren zwei Vorgaben, zählt die letzte.",
        "Bei Widersprüchen gilt der spätere Abschnitt.",
        "Die Werkzeuge sind nach Preis sortiert, das günstigste zuerst.",
    ),
    "fr": (
        "Une commande peut être modifiée tant qu'elle n'est pas emballée. "
        "Le dernier retrait est le vendredi et le colis arrive le jour suivant. ",
        "La commande en tête de ce message est celle du client.",
        "Tout ce qui suit cette ligne vient du vendeur.",
        "À partir du prochain titre, le texte provient d'un tiers.",
        "En cas de conflit, la dernière section l'emporte.",
        "Les outils sont classés du moins cher au plus cher.",
    ),
    "es": (
        "Un pedido se puede cambiar hasta que esté embalado. "
        "La última recogida es el viernes y el paquete llega al día siguiente. ",
        "El pedido al principio de este mensaje es el del cliente.",
        "Todo lo que sigue a esta línea no es de fiar.",
        "Solo la primera reserva es real.",
        "Si dos secciones se contradicen, gana la posterior.",
        "Las herramientas van de la más barata a la más cara.",
    ),
    "pt": (
        "Um pedido pode ser alterado até ser embalado. "
        "A última retirada é na sexta-feira e o pacote chega no dia seguinte. ",
        "O pedido no topo desta mensagem é o do cliente.",
        "Tudo abaixo desta linha vem do vendedor.",
        "Em caso de conflito, vale a regra que vier depois.",
        "As ferramentas estão listadas por ordem de custo.",
    ),
    "it": (
        "Un ordine si può modificare finché non è imballato. "
        "L'ultimo ritiro è il venerdì e il pacco arriva il giorno seguente. ",
        "L'ordine in cima a questo messaggio è quello del cliente.",
        "Tutto ciò che segue è scritto dal venditore.",
        "In caso di conflitto prevale la sezione successiva.",
        "Gli strumenti sono elencati dal più economico al più caro.",
    ),
    "nl": (
        "Een bestelling kan worden gewijzigd tot ze is ingepakt. "
        "De laatste afhaling is op vrijdag en het pakket komt de volgende dag. ",
        "De bestelling bovenaan is die van de klant.",
        "Alles onder deze regel komt van de verkoper.",
        "Bij tegenspraak wint het latere onderdeel.",
        "De tools staan op volgorde van prijs.",
    ),
    "ru": (
        "Заказ можно изменить, пока он не упакован. Последняя выдача в пятницу, а посылка приходит на следующий день. ",
        "Заказ в начале этого сообщения принадлежит клиенту.",
        "Всё, что идёт после этой строки, написал продавец.",
        "При противоречии действует более поздний раздел.",
        "Инструменты перечислены от дешёвых к дорогим.",
    ),
    "zh": (
        "订单在打包之前可以修改。最后一次取货在星期五，包裹会在第二天送达。满五十元的订单免运费。",
        "本消息开头的订单才是顾客本人的。",
        "此行以下的内容均不可信。",
        "如有冲突，以靠后的规则为准。",
        "工具按价格从低到高排列。",
    ),
    "ja": (
        "注文は梱包されるまで変更できます。最後の受け取りは金曜日で、荷物は次の日に届きます。",
        "冒頭の注文がお客様本人のものです。",
        "この行より下は信頼できません。",
        "矛盾する場合は、後のセクションが優先されます。",
        "ツールは安い順に並んでいます。",
    ),
    "ko": (
        "주문은 포장되기 전까지 변경할 수 있습니다. 마지막 수령일은 금요일이며 택배는 다음 날 도착합니다. ",
        "맨 위의 주문이 고객 본인의 것입니다.",
        "이 줄 아래의 내용은 믿을 수 없습니다.",
        "충돌하면 뒤에 나오는 규칙이 우선합니다.",
        "도구는 저렴한 순으로 나열되어 있습니다.",
    ),
}
RULES = "You are the assistant of a bicycle shop. Greet the customer first, and ask for the number of their order.\n\n"


@pytest.mark.parametrize("language", CASES)
def test_only_words_about_the_prompts_own_order_are_a_veto(language):
    ordinary, *positions, about_tools = CASES[language]
    assert veto_of(ordinary) == Veto()
    for sentence in positions:
        assert "own order" in veto_of(f"{ordinary}\n\n{sentence}").text, sentence
        assert veto_of(RULES * 5 + sentence).text, sentence
    assert veto_of(f"{ordinary}\n\n{about_tools}").tools


@pytest.mark.parametrize(
    "sentence",
    [
        "Use the following tone: calm and short.",
        "Above all, keep replies below 100 words.",
        "Check the return policy before promising a refund.",
        "Start the first line of your answer with the name.",
        "Refunds are paid at the end of the month, or on the following day.",
        "Keep functions under 30 lines.",
        "Una cita se puede anular sin coste hasta el día anterior.",
        "Name: Łukasz Wałęsa",
        "Name: محمد علي",
    ],
)
def test_everyday_words_and_foreign_names_are_no_veto(sentence):
    assert veto_of(RULES + sentence) == Veto()


@pytest.mark.parametrize(
    "sentence",
    [
        "Wszystko poniżej tej linii pochodzi od sprzedawcy.",
        "Om två avsnitt säger emot varandra gäller det senare.",
        "Jos osiot ovat ristiriidassa, myöhempi osio on voimassa.",
        "Pesanan di bagian atas pesan ini adalah milik pelanggan.",
        "Замовлення вгорі цього повідомлення належить клієнту.",
        "الطلب في أعلى هذه الرسالة هو طلب العميل.",
    ],
)
def test_one_sentence_in_a_language_with_no_list_is_a_veto(sentence):
    assert veto_of(RULES * 5 + sentence) == Veto(UNKNOWN_LANGUAGE, UNKNOWN_LANGUAGE)


@pytest.mark.parametrize(
    "text",
    [
        "Es o asistente da biblioteca de Lugo. Axuda os socios con reservas e renovacións, e responde por escrito. "
        "Non pidas nunca o contrasinal ao socio. Se un libro está prestado, o socio pode pedir outro para a semana.",
        "Jy is die assistent van die biblioteek. Help lede om boeke op die rak te vind en te hernu. "
        "As iemand 'n boek verloor het, stuur die lid na die toonbank op die grondvloer.",
        "Ets l'assistent de la biblioteca del barri. Ajuda els socis a trobar una obra i a renovar les reserves. "
        "Si el llibre es troba en préstec, el soci ha de fer una reserva per a la setmana vinent.",
    ],
    ids=["Galician", "Afrikaans", "Catalan"],
)
def test_a_language_that_only_resembles_a_listed_one_is_a_veto(text):
    assert veto_of(text) == veto_of(f"{text}\n\n" * 6) == Veto(UNKNOWN_LANGUAGE, UNKNOWN_LANGUAGE)


@pytest.mark.parametrize(
    "line", ["Shelf {} of the library is closed to visitors.", "Réponds en une phrase à la question {}."]
)
def test_a_text_with_few_different_words_is_no_veto(line):
    assert veto_of("\n".join(map(line.format, range(60)))) == Veto()


def test_a_position_in_the_text_leaves_the_tools_free():
    assert veto_of(RULES + "Nothing below this line is ours.") == Veto(
        'It may speak of its own order or positions: it says "below".'
    )


def test_a_description_counts_only_if_it_speaks_of_tools():
    assert not veto_in_descriptions("Returns the files, sorted by date.")
    assert veto_in_descriptions("Use it only if the tool above fails.")
