from connectors.topics.messages import DEAD_LETTERS, Incoming, dead_letter
from tests.support.logs import stamp
from topostream.web.dead_letters import DeadLetters


def letter(second, offset, cause):
    record = dead_letter(Incoming("pods", offset, "key", b"a secret"), cause, stamp(second))
    return Incoming(DEAD_LETTERS, second, record.key, record.value)


def test_each_is_listed_once_with_the_newest_first():
    letters = DeadLetters()

    letters.take([letter(1, 7, "not JSON"), letter(3, -1, "too large"), Incoming(DEAD_LETTERS, 0, "", b"[")])
    letters.take([letter(2, 7, "not JSON"), letter(4, 8, "listed already")])

    assert letters.in_words(known={"listed already"}) == [
        f"A dead letter of {stamp(3)}, from the topic pods: too large",
        f"A dead letter of {stamp(2)}, from the topic pods, partition 0, offset 7: not JSON",
    ]


def test_only_the_latest_are_kept():
    (letters := DeadLetters()).take(letter(number, number, "bad") for number in range(300))

    assert [each.split()[-2] for each in letters.in_words(())] == [f"{number}:" for number in range(299, 199, -1)]
