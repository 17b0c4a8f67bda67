"""The words that say what a reply does with a choice that it mentions, in the major languages."""
# ruff: noqa: RUF001

from enum import Enum, auto


class Cue(Enum):
    CHOICE = auto()
    MARKER = auto()
    STOP = auto()
    QUESTION = auto()
    COMMA = auto()
    OTHER = auto()
    """A word with a meaning of its own."""
    LINK = auto()
    """Such a word that may follow a whole noun phrase, so "milk in a cup" names milk and "milk carton" does not."""
    FILLER = auto()
    AND = auto()
    OR = auto()
    HEDGE = auto()
    ALSO = auto()
    NOT = auto()
    IF = auto()
    BECAUSE = auto()
    ASIDE = auto()
    """Opens a remark on the choice just named."""
    SO = auto()
    CORRECTION = auto()
    DOUBT = auto()


PHRASES = {
    Cue.LINK: (
        "in, on, at, of, to, from, for, with, by, into, over, under, during, throughout, has, was, were, appears, "
        "seems, looks, fits, matches, here, there, en, dans, im, sur, letter"
    ),
    Cue.FILLER: (
        "it, it's, its, that, that's, this, i, i'd, i'll, i'm, we, my, is, are, be, being, must, should, would, "
        "will, can, does, do, has to be, seems to be, appears to be, think, believe, guess, say, choose, pick, "
        "select, go with, going with, option, options, choice, choices, answer, answers, correct, right, "
        "best, true, most, likely, probably, clearly, definitely, indeed, hmm, well, ok, okay, both, all, either, "
        "then, es, est, c'est, ist, è, é, la, el, le, die, das, opción, opção, opzione, elijo, choisis, wähle, "
        "richtig, это, вариант, выбираю, 是, 选, 選, 选择, 選擇, 选项, 選項, 我, 应该, 正确, です, で, は, が, だ, "
        "입니다, 이다, 가, 이, 는, 은, है, ครับ, ค่ะ, answer's"
    ),
    Cue.AND: ("and, as well as, plus, y, et, und, и, 和, 与, 與, 及, と, 와, 과, 그리고, और, و, ve, dan, và"),
    Cue.OR: (
        "or, /, nor, otherwise, else, alternatively, versus, vs, o, ou, oder, oppure, lub, albo, veya, atau, hoặc, "
        "или, либо, або, ή, 或, 或者, 还是, 還是, または, か, もしくは, 또는, 혹은, 아니면, या, أو, یا, หรือ"
    ),
    Cue.HEDGE: (
        "maybe, perhaps, possibly, possible, could, might, may, quizás, tal vez, peut-être, vielleicht, forse, "
        "talvez, возможно, может, 可能, 也许, 或许"
    ),
    Cue.ALSO: ("also, too, as well, equally, another, so is, también, aussi, auch, anche, também, также, тоже, 也"),
    Cue.NOT: (
        "not, no, never, neither, none, cannot, can't, isn't, aren't, wasn't, don't, doesn't, didn't, won't, "
        "wouldn't, couldn't, shouldn't, without, wrong, incorrect, false, unlikely, least, impossible, distractor, "
        "distractors, except, anything but, everything but, all but, other than, rather than, instead of, unlike, "
        "as opposed to, rule out, rules out, ruled out, ruling out, eliminate, eliminates, eliminated, eliminating, "
        "exclude, excludes, excluded, excluding, reject, ni, non, pas, n'est, nicht, kein, keine, falsch, faux, "
        "incorrecta, não, niet, nie, değil, bukan, tidak, không, не, нет, неверно, δεν, 不, 没, 沒, 并非, 排除, 错, "
        "錯, ない, ありません, 아니, 아닙, 아님, नहीं, ليس, ليست, لا, نیست, ไม่"
    ),
    Cue.IF: ("if, unless, whether, suppose, si, wenn, если, 如果"),
    Cue.BECAUSE: (
        "because, since, while, whereas, although, though, given, based on, look at, looking at, porque, parce que, "
        "weil, perché, потому что, так как, 因为, 因為, 由于"
    ),
    Cue.ASIDE: ("as, which, where, when, than, like, compared"),
    Cue.SO: (
        "so, therefore, thus, hence, consequently, in conclusion, overall, that leaves, leaving, por lo tanto, "
        "así que, donc, daher, deshalb, quindi, portanto, поэтому, значит, итак, 所以, 因此, 故, したがって, よって, "
        "따라서"
    ),
    Cue.CORRECTION: (
        "i was wrong, my mistake, i made a mistake, i changed my mind, i take that back, let me reconsider, "
        "let me correct that, looking again, on closer inspection, nein, espera, perdón, pardon, 等等, "
        "actually, wait, sorry, oops, correction, i mean, i meant, make that, scratch that, on reflection, "
        "on second thought, on second thoughts, instead, rather, en realidad, en fait, eigentlich, на самом деле, "
        "其实, 其實, 不对, 更正"
    ),
    Cue.DOUBT: (
        "need to, needs to, let me look, let me check, let me zoom, let me see, let's look, let's check, "
        "i will look, i'll look, i should look, i will check, i'll check, i should check, i will zoom, i'll zoom, "
        "cannot tell, can't tell, not sure, unsure, unclear, don't know, do not know, hard to tell"
    ),
    Cue.COMMA: ("but, however, yet, pero, sino, mais, aber, sondern, но, 但, 而"),
}
