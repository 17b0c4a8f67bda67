"""What models wrap an answer in: reasoning blocks, markers, tags, LaTeX boxes, JSON and code fences."""
# ruff: noqa: RUF001

import json
import re

_REASONING = "think|thinking|thought|thoughts|reason|reasoning|analysis|scratchpad|seed:think"
REASONING_TAG = re.compile(
    rf"<(?P<end>/)?(?P<name>{_REASONING})(?: [^<>]{{0,80}})?>"
    r"|[\[\u25c1](?P<other_end>/)?think[\]\u25b7]"
    r"|<\|begin_of_thought\|>|<\|channel\|?>(?:analysis|thought)"
    r"|(?P<token_end><\|end_of_thought\|>|<channel\|>|<\|channel\|>final<\|message\|>)",
    re.IGNORECASE,
)

_QUALIFIER = r"(?:final|correct|right|best|(?:most )?(?:likely|appropriate|accurate|suitable))"
_IS = (
    r"(?: (?:here |therefore |then )?(?:is|(?:would|should|must|will) be)\b(?! (?:based|supported|derived)\b)\**+ ?:?)"
)
_COLON = r"\**+ ?[:\uff1a]"
_ANSWER = "respuesta|r[ée]ponse|antwort|risposta|resposta|antwoord|odpowiedź|cevap|yanıt|jawaban(?:nya)?|đáp án"
_ANSWER += "|câu trả lời|svar|ответ|відповідь|απάντηση|الإجابة|الجواب|پاسخ|התשובה|תשובה|उत्तर|जवाब|উত্তর"
_RIGHT = "correcta|correcte|corretta|correta|finale?|đúng|الصحيحة"
_COPULA = "es|est|ist|lautet|è|é|is|to|adalah|là|είναι|هي|هو|היא|[-\u2013\u2014]"
ANSWER_MARKER = re.compile(
    rf"\b(?:(?:the|my) )?(?:(?:{_QUALIFIER} )?answer\**+(?:{_IS}|{_COLON}| ?=| [-\u2013\u2014](?= [^0-9]))"
    rf"|{_QUALIFIER} (?:option|choice)\**+(?:{_IS}|{_COLON})"
    rf"|(?:{_ANSWER})(?: (?:{_RIGHT}))?(?: (?:{_COPULA})(?!\w)(?:{_COLON})?|{_COLON}))\**+"
    r"|^[#* ]{0,8}(?:final )?answer\**+ *+$"
    rf"|(?:答案|正确选项|正確選項|答え|回答|解答|正解|정답|답변|(?<!\w)[答답]|คำตอบ)"
    rf"(?:(?:应该|應該)?(?:[是为為は은는]|คือ)(?:{_COLON})?|{_COLON}|】)\**+",
    re.IGNORECASE | re.MULTILINE,
)

_FINAL = re.compile("final|correct", re.IGNORECASE)
_FENCE = re.compile(r"```(?:[a-z]{2,12}(?=\s*[\n{\[]))?|<\|(?:im_end|endoftext|eot_id|end|return)\|>|<end_of_\w{1,9}>")
_OPENING = re.compile(r"<(?:final_)?answer>|<\|begin_of_(?:box|solution)\|>", re.IGNORECASE)
_CLOSING = re.compile(r"</(?:final_)?answer>|<\|end_of_(?:box|solution)\|>", re.IGNORECASE)
_BOXED = re.compile(r"\$*+\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}+\}){0,200}+\}){0,400}+)\}\$*+")
_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'[^'\n]*+')"""
JSON_OBJECT = re.compile(r"\{[^{}]*+\}")
_JSON_FIELD = re.compile(rf"""["'](\w{{1,30}})["']\s*+:\s*+({_STRING}|\[[^][]*+\]|[-\w.]++)""")
_ANSWER_KEY = re.compile(r"(?:(?:final|correct|best|selected)_?)?(answer|choice|option)(?:_?letter)?", re.IGNORECASE)


def without_reasoning(text: str) -> str:
    """A reply less its reasoning blocks. A chat template may have opened one, and a token limit may have cut one."""
    kept: list[str] = []
    start, inside = 0, None
    for tag in REASONING_TAG.finditer(text):
        name, closes = (tag["name"] or "").lower(), tag["end"] or tag["other_end"] or tag["token_end"]
        if closes and inside in (None, name):
            if inside is None:
                kept.clear()
            start, inside = tag.end(), None
        elif not closes and inside is None:
            kept.append(text[start : tag.start()])
            inside = name
    return "\n".join(kept if inside is not None else [*kept, text[start:]]).strip()


def overrules(marker: re.Match[str], earlier: re.Match[str]) -> bool:
    """Whether a marker says that its answer takes the earlier one's place, as "Final answer" does after "Answer"."""
    return bool(_FINAL.search(marker[0])) and not _FINAL.search(earlier[0])


def without_fences(text: str) -> str:
    return _FENCE.sub("", text)


def with_plain_markers(text: str) -> str:
    """Each answer in a tag, a box or JSON, as a paragraph that begins with "Answer:"."""
    text = JSON_OBJECT.sub(_json_answer, without_fences(text))
    if _CLOSING.search(text) and not _OPENING.search(text):  # the prompt opened it
        text = f"Answer: {text}"
    text = _CLOSING.sub("\n\n", _OPENING.sub(" Answer: ", text))
    return _BOXED.sub(r" Answer: \1\n\n", re.sub(r"\${3,}", "$$", text)).strip()


def _json_answer(found: re.Match[str]) -> str:
    """Its other fields are left out: they hold reasons, or the choices that were not taken."""
    fields = [
        (key[1].lower(), value) for name, value in _JSON_FIELD.findall(found[0]) if (key := _ANSWER_KEY.fullmatch(name))
    ]
    values = [value for key, value in fields if key == "answer"] or [value for _, value in fields]
    return "".join(f" Answer: {_unquoted(value)}\n\n" for value in values) or found[0]


def _unquoted(value: str) -> str:
    try:
        return str(json.loads(value, strict=False)) if value[0] == '"' else "" if value == "null" else value.strip("'")
    except ValueError:  # LaTeX's backslashes are seldom escaped
        return value[1:-1]
