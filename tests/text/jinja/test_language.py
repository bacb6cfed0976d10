"""Corners of the language that generated templates do not reach, and where the untrusted marks go."""

import sys
import unicodedata

import pytest
from text.jinja.oracle import Case, assert_same, marked_characters, with_weir

EXPRESSIONS = r"""
1 + 2 * 3 ~ 4
2 * 3 ~ 4 ~ 2 ** 3 ** 2
-3 | abs, - 2 + 1, not 1 == 2, not 1 in [1], 1 not in [2]
1 if 0 else 2 if 0 else 3, 1 if 1 if 0
1_000, 0x1F, 0b101, 0o17, 00, 1e3, 1_0.2_5E-2, 1e22, 1e-7, 0.0001, -0.0, 123456789012345678.0
007
1.
[[1, 2]].0.1, {'a': {'b': 1}}.a.b, (), (1), (1,), [1,], {1: 2,}, {1: 'a', 1.0: 'b', true: 'c', (1, 2): 3}
'a' "b" 'c', '\x41\u00e9\U0001F600\101\q\\\'\a\0', "}}", '%}'
'\x4'
9223372036854775807 > 9223372036854775807.0, 9007199254740993 == 9007199254740992.0, -7 // 2, -7 % 2, 2 ** -1
'inf' | float, '-inf' | float | tojson, 'nan' | float | tojson, '1_0' | int, '1.9' | int
'inf' | int, '0x1' | float
missing.a
missing[0]
missing + 1
missing | int
missing | length, missing | list, missing == missing, [missing], missing is iterable, missing | items | list
missing | tojson
none | length
none | selectattr('a') | list, none | map('upper') | list
{'items': 1}.items is callable, {'items': 1}['items'], {}['items'] is defined, {'pop': 1}.pop is defined
[1].append(2)
{}.update(a=1)
''.__class__ is defined, {'_a': 1}._a, namespace(_a=1)._a is defined
namespace({'a': 1}, b=[2]), {'a': 1} | attr('a')
[1] | select | length
[] | select and 'a generator is true'
range(100001)
range(100000) | length, range(9)[1::2], range(3) == range(0, 3), range(3) == [0, 1, 2]
range(3) | tojson
{1: 2, none: 3, 1.5: 4, false: []} | tojson(indent=0)
{(1,): 2} | tojson
{[1]: 2}
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {'a': 1}.keys() == {'a': 2}.keys(), [1] == (1,)
['<' | safe, '<' | safe + '<', ('<' | safe).join(['<', '>']), '<' | e | e, '<' | e | forceescape
'<%s' | safe % '<']
(' <a b> ' | safe).split(), ('<' | safe)[0], ('a' | safe) * 2, 'a' | safe | upper is escaped
'a' | safe | trim + '"'
'ΟΔΟΣ Σ İ' | lower, 'ﬁne straße' | upper, 'ßa' | capitalize, "it's a-b (c" | title, "it's a-b".title()
strftime_now('%Y-%m-%d %H:%M:%S %a %A %b %B %-d %e %j %p %I %y %%d %z%Z%f é'), strftime_now is defined
range(*[1, 4]) | list, dict(**{'a': 1}), 'a b'.split(**{'sep': ' '})
dict(a=1, **{'a': 2})
dict(a=1, 2)
'a' | trim(1, 2)
'a' | trim(wrong=1)
{}.get('a', default=1)
'{} {0}'.format(1)
'{'.format()
'%s %s' % (1,)
'%s' % (1, 2)
raise_exception('Roles must alternate: é ' ~ 1)
1 | unheard_of
1 | unheard_of if false
1 is unheard_of if true
'upper' is filter, 'odd' is test, 'no' is test
"""

TEMPLATES = [
    "",
    "\n",
    "a\n\n",
    "  {% if 1 %}\n  a\n  {% endif %}\n  {{ 1 }}\n  {# c #}\nb  {% if 1 %}c{% endif %}",
    "{{ 1 }}  {% if 1 %}a{% endif %}\n  {% if 1: %}b{% endif %}",
    "{#-#} a {#--#} b {#+#}\n c",
    "{% raw %}\n{% if %}{{\n  {% endraw %}\nx",
    "{{ 'a\\\nb\r\nc' }}",
    "{# never ends",
    "{% raw %} never ends",
    "{{ 'never ends }}",
    "{{ (1 }}",
    "{{ }}",
    "{% %}",
    "{% if 1 %}",
    "{% if 1 %}{% endfor %}",
    "{% endif %}",
    "{% do 1 %}",
    "{% set é = 1 %}{{ é }}",
    "{% set true = 1 %}",
    "{% set a, (b, c) = 1, 'xy' %}{{ a, b, c }}",
    "{% set a, b = [1] %}",
    "{% set d = {} %}{% set d.a = 1 %}",
    "{% set ns = namespace() %}{% set ns.a, ns.b = 1, 2 %}{{ ns }}",
    "{% break %}",
    "{% for a in [1] %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for a in [1, 2] %}{% for b in [] %}{% else %}{% break %}{% endfor %}{{ a }}{% endfor %}",
    "{% for a in 1, 2 %}{{ loop }}{{ loop | length }}"
    "{% for b in 'xy' if loop.first %}{{ b }}{% endfor %}{% endfor %}",
    "{% for a in none %}{% endfor %}",
    "{% for a in [[1, [2]], 3] recursive %}"
    "{{ loop(a) if a is iterable else (a, loop.depth, loop.depth0) }}{% endfor %}",
    "{% set g = [1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set c = cycler(1, 2) %}{{ c.next() }}{{ c.current }}{{ c.next() }}{{ c.next() }}"
    "{{ c.reset() }}{{ c.next() }}",
    "{% set j = joiner('+') %}{% for a in 'abc' %}{{ j() }}{{ a }}{% endfor %}",
    "{% for g in [{'k': 1}, {'k': 0}] | groupby('k') %}{{ g.grouper }}{{ g.list }}{% endfor %}",
    "{% macro m(a, b=a) %}{{ a, b, varargs, kwargs }}{% endmacro %}"
    "{{ m(1) }}{{ m(1, 2, 3, c=4) }}{{ m(1, a=2) }}{{ m }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m(a=1, b) %}{% endmacro %}",
    "{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}",
    "{% macro m() %}{{ caller is defined }}{% endmacro %}{{ m() }}",
    "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(100) }}",
    "{{ m() }}{% macro m() %}{% endmacro %}",
    "{% macro m() %}{{ given }}{% endmacro %}{{ m() }}{% set given = 2 %}{{ m() }}",
    "{% macro m() %}{{ given }}{% endmacro %}{{ m() }}{% if 1 %}{% set given = 2 %}{% endif %}{{ m() }}",
    "{% if false %}{{ 1 | unheard_of }}{% endif %}",
    "{% macro unused() %}{{ 1 | urlize }}{% endmacro %}",
    "{% if false %}{% for a in [] %}{{ 1 | unheard_of }}{% endfor %}{% endif %}",
    "{% set a = 'x' ~ given %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, b + 'd' }}",
    # The old value must survive the collections that the macro causes.
    "{% set ns = namespace(s=['x' * 99]) %}{% macro m() %}{% for i in range(999) %}"
    "{% set ns.s = ['y' * 99] %}{% endfor %}{% endmacro %}{{ ns.s + [m()] + ns.s }}",
]


def test_expressions(build):
    assert_same(build, [Case("{{ " + line + " }}") for line in EXPRESSIONS.strip().splitlines()])


def test_templates(build):
    assert_same(build, [Case(template, {"given": 1}) for template in TEMPLATES])


def test_characters(build):
    """Those of Unicode 3.2, as Python and the C library may know different later versions."""
    known = [
        c
        for c in map(chr, range(sys.maxunicode))
        if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")
    ]
    spaces = "{% for c in s %}{{ c.isspace() | int }}{{ c.splitlines()[0] | length }}{% endfor %}"
    templates = ["{{ [s] }}", "{{ s | tojson }}", "{{ s | tojson(true) }}", "{{ s | lower }}", spaces]
    assert_same(
        build,
        [Case(template, untrusted={"s": "".join(known) + "\ue000\U0010ffff"}) for template in templates],
    )


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("a{{ 'b' + u + 'c' ~ 1 }}", "ab«x y»c1"),
        ("{{ ('ab' + u + 'c')[1:3] }} {{ ('a' + u)[::-1] }}", "b«x» «y x»a"),
        ("{{ ('a' ~ u ~ 'b').split() | join('-') }}", "a«x»-«y»b"),
        ("{{ u.replace(' ', '_') }} {{ 'a_b' | replace('_', u) }}", "«x»_«y» a«x y»b"),
        ("{{ (' a' + u + ' ') | trim | upper }}", "A«X Y»"),
        ("{{ {'k': messages[0].content} | tojson }}", '{"k": "«1\\n2»"}'),
        ("{{ messages[0].content | indent(1) }}", "«1\n» «2»"),
        ("{{ messages[0].nested }}", "[{'«role»': '«inner»'}]"),
        ("<|{{ messages[0].role }}|> {{ messages[0] | first }}", "<|user|> «role»"),
        ("{{ '%s|%4s' % ('a', u) }} {{ '{}|{}'.format(u, 1) }}", "a| «x y» «x y»|1"),
        ("{% macro m(s) %}({{ s }}){% endmacro %}{% set b %}[{{ m(u) }}]{% endset %}{{ b }}", "[(«x y»)]"),
        ("{{ trusted }}{% for c in u %}{{ c }}.{% endfor %}", "t«x».« ».«y»."),
        ("{{ strftime_now(u + '%Y') }}", "«x y»2024"),
    ],
)
def test_marks(build, template, expected):
    untrusted = {"u": "x y", "messages": [{"role": "user", "content": "1\n2", "nested": [{"role": "inner"}]}]}
    [reply] = assert_same(build, [Case(template, {"trusted": "t"}, untrusted)])
    shown = "".join(f"«{c}»" if marked else c for c, marked in marked_characters(reply))
    assert shown.replace("»«", "") == expected


@pytest.mark.parametrize(
    ("template", "parsed", "message"),
    [
        ("a\n{# \n #}{{ 1 +\n}}", False, "template line 4: expected an expression, but found }}"),
        ("\r\n{% include 'a' %}", False, "template line 2: unknown or misplaced tag 'include'"),
        ("\n\n{{ 1 | unheard_of }}", False, "template line 3: unknown filter or test 'unheard_of'"),
        ("{% macro m() %}\n{{ a.b }}{% endmacro %}\n{{ m() }}", True, "template line 2: 'a' is undefined"),
        ("{{ 2 ** 63 }}", True, "template line 1: an integer does not fit 64 bits"),
        ("{{ raise_exception('é' * 999) }}", True, "é" * 255),
    ],
    ids=range(6),
)
def test_errors(build, template, parsed, message):
    assert with_weir(build, [Case(template)]) == [{"error": message, "parsed": parsed}]
