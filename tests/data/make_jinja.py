"""Renders templates that reach the corners of Python's types with transformers' Jinja.

Usage: make_jinja.py FILE
"""

import json
import pathlib
import sys

from transformers.utils.chat_template_utils import render_jinja_template

EXPRESSIONS = r"""
'a' | safe + '"<'
'&' + 'a' | safe | trim
('<' | safe) ~ '<'
(1, 2), (1,), (), (1, 2)[:1] + (3,), (1, 2) == [1, 2]
[1] + (2,)
{'a': 1} | items | list, {'a': 1}.items() | list, {'a': 1}.values() | list
[{'f': {'n': 1}}, {'f': {}}] | map(attribute='f.n', default=0) | list
[{'f': [0, 1]}, {'f': [0, 0]}] | selectattr('f.1') | list
['a b', 'c'] | map('replace', ' ', '-') | join(', '), [{'n': 1}, {'n': 2}] | join('+', attribute='n')
1 if [] | select else 0, none | map('trim') | list, [1] | select is sequence, ([1] | select)[0] is defined
[1] | select | length
[1] | select | last
{'a': 1}.keys() | tojson
{'items': 1}.items is number, {'items': 1}['items'], {}['items'] is defined, {'pop': 1}.pop is defined
'a'.title is defined, {'type': 'array'}.items.type is defined, {}.get('items'), range is defined
'abc'.startswith('b', 1), 'abc'.endswith('b', 0, -1), 'abc'.startswith('', 4), 'é語x'.find('x')
'a'.startswith(['a'])
' a \u3000b  c '.split(), ' a b  c '.split(None, 1), 'a,b,c'.split(sep=',', maxsplit=1), ''.split()
'a'.strip(nothing)
'-'.join([1])
'a-b (c' | title, "it's a1b".title(), 'éÀ' | upper, 'éÀ' | capitalize, 1234 | replace(2, 'x', count=1)
['\x7f\xa0\u200b\U0001f600\a', '"\''], [nothing]
{'b': ['é\U0001f600\x7f'], 'a': 1.0} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))
[1, [2]] | tojson(indent=0), (1, 2) | tojson, 12345678901234567890 is integer
nothing | tojson
nothing | default is defined, nothing is sequence, [] | first is defined
['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | sort(true), [{'n': 2}, {'n': 1}] | sort(attribute='n')
{'b': 1, 'A': 2} | dictsort, ['a', 'A', 'b'] | unique | list, [2, 3, 1] | max, [2, 3, 1] | min, '-12' | int
'a\n\nb\n' | indent(2), 'a\n\nb\n' | indent('>', true, true), [1, 2] | reverse | list, 'ab' | reverse
dict({'a': 1}, b=2, **{'c': 3}), range(3) | list, range(3) == [0, 1, 2]
range(1, 2, 0)
6 is divisibleby 3, 1 is lt 2, none is sameas none, 0 is sameas false, [1, 5] | select('ge', 2) | list
1 is odd(2)
1 < 2 <= 2, 1 < 2 < 2, 3 not in [1] == [1]
007
"""

TEMPLATES = [
    *("{{ [" + line + "] | join('|') }}" for line in EXPRESSIONS.strip().splitlines()),
    "{% macro f(a=1, b=a) %}{{ a }}{{ b }}{% endmacro %}{{ f(nothing) }}|{{ f() }}|{{ f(b=2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(b=2) }}",
    "{% for i in [1, 2] %}{% macro f() %}{{ i }}{% endmacro %}{{ f() }}{% endfor %}{{ f is defined }}",
    "{% set a = 1 %}{% set b %}{% set a = 2 %}{% endset %}{% generation %}{% set a = 3 %}{% endgeneration %}{{ a }}",
    "{% for i in [1] %}{% break %}{% else %}{% set a = 1 %}else{% endfor %}{{ a }}",
    "{% for i in [1] %}{{ loop is mapping }}{{ loop.depth }}{% endfor %}",
    "{% set range = 1 %}{{ range(2) }}",
    "{% for i in [1] %}{{ messages is defined }}{% endfor %}{% set messages = 1 %}",
    "{% break %}",
    "a\u3000{{- 1 -}}\u00a0b\n\u3000{% if 1 %}c{% endif %}",
]


def rendered(source: str) -> str | None:
    try:
        return render_jinja_template([[]], chat_template=source)[0][0]
    except Exception:
        return None


def main() -> None:
    pairs = (json.dumps([source, rendered(source)], ensure_ascii=False) for source in TEMPLATES)
    pathlib.Path(sys.argv[1]).write_text("[\n" + ",\n".join(pairs) + "\n]\n")


if __name__ == "__main__":
    main()
