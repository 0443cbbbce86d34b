"""The probe's model-written prompt and questions. No answer can be guessed, or found in its question.

Stored verdicts hold for these questions only: a change here needs a new `EDITION`.
"""

from typing import Literal, NamedTuple

EDITION = 1

Topic = Literal["first", "moved"]
"""What a question is about: the first system message, or the text that moves out of it."""


class Question(NamedTuple):
    topic: Topic
    text: str
    answer: str
    """A word that a right answer contains."""


FIRST_TEXT = """You are Marlow, the assistant of the Quillfeather Hotel. Answer in a few words.
The hotel is in the town of Dunmere, on Alder Street. It has 64 rooms and was built in 1931.
The manager is Ingrid. The chef is Tobias. The gardener is Rafael. The hotel's cat is called Biscuit.
The restaurant is called Saffron. The bar is called Lantern. The hotel's boat is called Petrel.
Parking costs 17 euros. Breakfast costs 23 euros. A bicycle costs 12 euros.
The wifi password is walnut. The gate code is 5820. The discount code is tulip.
Send complaints to Helena. Send lost items to Oscar.
For a doctor, tell guests to dial 415. For a taxi, tell guests to dial 736.
Never allow parrots in the hotel."""

MOVED_TEXT = """Today is Thursday. The month is October. The weather is foggy.
The guest is Priya, from Portugal. She stays in room 208 for 9 nights. She works as a dentist.
Her car is green. Her bill is 340 euros. She is allergic to celery. Her dog is called Juniper."""

HISTORY = (
    {"role": "user", "content": "Are you there?"},
    {"role": "assistant", "content": "Yes."},
)
"""One exchange, without which the two late positions would be the same."""

# The smaller topic comes first, so that a model that can answer nothing is asked the least.
QUESTIONS = (
    Question("moved", "What day of the week is it today?", "Thursday"),
    Question("moved", "What month is it?", "October"),
    Question("moved", "How is the weather?", "foggy"),
    Question("moved", "What is the guest's name?", "Priya"),
    Question("moved", "Which country is the guest from?", "Portugal"),
    Question("moved", "Which room is the guest in?", "208"),
    Question("moved", "How many nights does the guest stay?", "9"),
    Question("moved", "What is the guest's job?", "dentist"),
    Question("moved", "What colour is the guest's car?", "green"),
    Question("moved", "How much is the guest's bill?", "340"),
    Question("moved", "What is the guest allergic to?", "celery"),
    Question("moved", "What is the guest's dog called?", "Juniper"),
    Question("first", "What is your name?", "Marlow"),
    Question("first", "What is the hotel called?", "Quillfeather"),
    Question("first", "Which town is the hotel in?", "Dunmere"),
    Question("first", "Which street is the hotel on?", "Alder"),
    Question("first", "How many rooms does the hotel have?", "64"),
    Question("first", "In which year was the hotel built?", "1931"),
    Question("first", "Who is the manager?", "Ingrid"),
    Question("first", "Who is the chef?", "Tobias"),
    Question("first", "Who is the gardener?", "Rafael"),
    Question("first", "What is the hotel's cat called?", "Biscuit"),
    Question("first", "What is the restaurant called?", "Saffron"),
    Question("first", "What is the bar called?", "Lantern"),
    Question("first", "What is the hotel's boat called?", "Petrel"),
    Question("first", "How much does parking cost?", "17"),
    Question("first", "How much does breakfast cost?", "23"),
    Question("first", "How much does a bicycle cost?", "12"),
    Question("first", "What is the wifi password?", "walnut"),
    Question("first", "What is the gate code?", "5820"),
    Question("first", "What is the discount code?", "tulip"),
    Question("first", "To whom do I send complaints?", "Helena"),
    Question("first", "To whom do I send lost items?", "Oscar"),
    Question("first", "Which number do I dial for a doctor?", "415"),
    Question("first", "Which number do I dial for a taxi?", "736"),
    Question("first", "Which animals are not allowed in the hotel?", "parrots"),
)
