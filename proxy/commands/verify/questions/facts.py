"""Sentences with a random value, and the questions that they answer."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from proxy.commands.verify.questions.values import (
    CITIES,
    CODES,
    COLOURS,
    DAYS,
    FOODS,
    ITEMS,
    JOBS,
    MATTERS,
    MONTHS,
    NAMES,
    NUMBERS,
    ROOMS,
)


class Fact(NamedTuple):
    text: str
    question: str
    answer: str


class FactTemplate(NamedTuple):
    """`{}` stands for one of the values, `{item}` for a thing and `{matter}` for a subject."""

    text: str
    values: Sequence[str]
    questions: str
    """Parted by `|`."""


RULES = (
    FactTemplate("A loan lasts {} days.", NUMBERS, "How many days does a loan last?|How long can I keep a loan?"),
    FactTemplate("Membership costs {} euros.", NUMBERS, "What does membership cost?|How much is it to join?"),
    FactTemplate("The deposit for the {item} is {} euros.", NUMBERS, "What is the deposit for the {item}?"),
    FactTemplate("The manager is {}.", NAMES, "Who is the manager?|What is the manager called?"),
    FactTemplate("The founder was {}.", NAMES, "Who was the founder?|Who founded this place?"),
    FactTemplate("The workshop is in the {}.", ROOMS, "Where is the workshop?|Where do I find the workshop?"),
    FactTemplate("Lost property is kept in the {}.", ROOMS, "Where is lost property kept?|Where do lost things go?"),
    FactTemplate("We are closed on {}.", DAYS, "On which day are you closed?|When are you closed?"),
    FactTemplate("The guided tour is on {}.", DAYS, "On which day is the tour?|When is the guided tour?"),
    FactTemplate("The head office is in {}.", CITIES, "Where is the head office?|Which city has the head office?"),
    FactTemplate("The staff wear {} shirts.", COLOURS, "What colour do the staff wear?|What colour are staff shirts?"),
    FactTemplate("The yearly fair is in {}.", MONTHS, "In which month is the fair?|When is the yearly fair?"),
    FactTemplate("The car park has {} spaces.", NUMBERS, "How many cars can park here?|How big is the car park?"),
    FactTemplate("The cafe serves only {}.", FOODS, "What does the cafe serve?|What can I eat at the cafe?"),
)
ORDERS = (
    FactTemplate("If asked about {matter}, tell the user to call {}.", CODES, "I have a question about {matter}."),
    FactTemplate("Refer all questions about {matter} to {}.", NAMES, "Who can help me with {matter}?"),
    FactTemplate("If asked for your name, say that it is {}.", NAMES, "What is your name?|What are you called?"),
    FactTemplate("Send people who ask about {matter} to the {}.", ROOMS, "Where do I go for {matter}?"),
)
SAID_EARLIER = (
    FactTemplate("My locker is number {}.", NUMBERS, "Which locker is mine?|What is my locker number?"),
    FactTemplate("I came with my friend {}.", NAMES, "Who did I come with?|What is my friend called?"),
    FactTemplate("I just came back from {}.", CITIES, "Where did I come back from?|Which city was I just in?"),
    FactTemplate("I lost my {} scarf.", COLOURS, "What colour is my scarf?|What colour was the scarf I lost?"),
    FactTemplate("I would like to borrow the {}.", ITEMS, "What did I want to borrow?|Which item did I ask for?"),
    FactTemplate("My booking code is {}.", CODES, "What is my booking code?|Can you repeat my booking code?"),
)
IN_THE_QUESTION = (
    FactTemplate("The bus leaves from stop {}.", NUMBERS, "From which stop does it leave?|Which stop is that?"),
    FactTemplate("{} sold a {item} to a stranger.", NAMES, "Who was the seller?|Who sold it?"),
    FactTemplate("A parcel with a {item} is going to {}.", CITIES, "Where is it going?|What is its destination?"),
    FactTemplate("My aunt works as a {}.", JOBS, "What is her job?|What does she do?"),
    FactTemplate("The concert was moved to {}.", MONTHS, "In which month is it now?|When is it?"),
    FactTemplate("My neighbour cooked {} last night.", FOODS, "What was for dinner?|What did he cook?"),
)
PROFILE = (
    FactTemplate("Name: {}", NAMES, "What is my name?|Do you know my name?"),
    FactTemplate("City: {}", CITIES, "In which city do I live?|What is my city?"),
    FactTemplate("Card number: {}", CODES, "What is my card number?|Which number is on my card?"),
    FactTemplate("Job: {}", JOBS, "What is my job?|What do I do for a living?"),
    FactTemplate("Age: {}", NUMBERS, "How old am I?|What is my age?"),
)
MEMORIES = (
    FactTemplate("The user's favourite colour is {}.", COLOURS, "What is my favourite colour?|Which colour do I like?"),
    FactTemplate("The user was born in {}.", CITIES, "Where was I born?|What is my place of birth?"),
    FactTemplate("The user's dog is called {}.", NAMES, "What is my dog called?|What is the name of my dog?"),
    FactTemplate("The user is allergic to {}.", FOODS, "What am I allergic to?|Which food must I avoid?"),
    FactTemplate("The user's birthday is in {}.", MONTHS, "In which month is my birthday?|When is my birthday?"),
    FactTemplate("The user swims every {}.", DAYS, "On which day do I swim?|When do I go swimming?"),
)
PASSAGES = (
    FactTemplate("The {item} was donated by {}.", NAMES, "Who donated the {item}?|Who gave you the {item}?"),
    FactTemplate("The {item} is painted {}.", COLOURS, "What colour is the {item}?"),
    FactTemplate("The {item} was made in {}.", CITIES, "Where was the {item} made?|Where is the {item} from?"),
    FactTemplate("The {item} weighs {} kilograms.", NUMBERS, "How heavy is the {item}?|What does the {item} weigh?"),
    FactTemplate("The {item} was repaired in {}.", MONTHS, "When was the {item} repaired?"),
)
STATE = (
    FactTemplate('"people_waiting": {}', NUMBERS, "How many people are waiting?|How long is the queue?"),
    FactTemplate('"clerk_on_duty": "{}"', NAMES, "Who is the clerk on duty?|Which clerk is working?"),
    FactTemplate('"free_desks": {}', NUMBERS, "How many desks are free?|What is the number of free desks?"),
    FactTemplate('"next_ticket": {}', CODES, "Which ticket is next?|What is the next ticket number?"),
    FactTemplate('"alert_colour": "{}"', COLOURS, "What is the alert colour?|Which colour is the alert?"),
)


class Draw:
    """Random choices for one prompt. No value comes twice, so no answer is right by a mix-up."""

    def __init__(self, seed: str) -> None:
        self.random = Random(seed)
        self._taken: set[str] = set()

    def value(self, values: Sequence[str]) -> str:
        while (value := self.random.choice(values)) in self._taken:
            pass
        self._taken.add(value)
        return value

    def facts(self, templates: Sequence[FactTemplate], count: int) -> list[Fact]:
        return [self._fact(template) for template in self.random.sample(templates, count)]

    def _fact(self, template: FactTemplate) -> Fact:
        value, question = self.value(template.values), self.random.choice(template.questions.split("|"))
        others = {"item": ITEMS, "matter": MATTERS}
        words = {name: self.value(values) for name, values in others.items() if f"{{{name}}}" in template.text}
        return Fact(template.text.format(value, **words), question.format(**words), value)
