"""Chat templates, against Jinja2 with the settings of transformers."""

import json
from datetime import datetime
from pathlib import Path

import jinja2
import pytest
from harness import error_of, lua, output_of
from jinja2.sandbox import ImmutableSandboxedEnvironment

TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Gets the "weather" <now>, in °C',
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "Where"}},
            "required": ["city"],
        },
    },
}
VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": "¿Qué tal, 世界? {{ 1 }}"},
        {"role": "assistant", "content": "<think>\nhm\n</think>\n\nFine."},
        {"role": "user", "content": "And now?"},
    ],
    "tools": [TOOL],
    "bos_token": "<s>",
    "eos_token": "</s>",
    "add_generation_prompt": True,
    "nothing": None,
}

RENDER = """local json = require("tshell.base.json")
local given, results = json.read("given.json"), json.list()
for i, source in ipairs(given.templates) do
  local done, text = pcall(require("tshell.pretrained.template.template").render, source, given.variables)
  results[i] = {done, text}
end
return json.encode(results)"""


def by_jinja(source, variables):
    def refuse(message):
        raise jinja2.TemplateError(message)

    def tojson(x, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        return json.dumps(
            x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
        )

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = datetime.now().astimezone().strftime
    try:
        return environment.from_string(source).render(**variables)
    except (jinja2.TemplateError, TypeError, ValueError, ZeroDivisionError):
        return None


def disagreements(templates, variables):
    Path("given.json").write_text(json.dumps({"templates": templates, "variables": variables}))
    found = []
    for source, (done, text) in zip(templates, json.loads(output_of(RENDER)), strict=True):
        expected = by_jinja(source, variables)
        if (text if done else None) != expected or not (done or "the chat template" in text):
            found.append((source, text, expected))
    return found


EXPRESSIONS = r"""
1 + 2 * 3 ** 2 // 4 - -1 % 3 ;; 7 / 2 ;; 2 ** -1 ;; 2 ** 3 ** 2 ;; -2 ** 2 ;; 1e16 ;; 0.1 + 0.2 ;; 1e-5 ;; 100.0
1 / 0 ;; 1_000 ;; true + 1 ;; 'a' ~ 1 ~ none ~ x ;; 'a' + 1 ;; 'ab' * 2 ;; [1] + [2.5, 'x'] ;; (1,) ;; () ;; 1, 2
{'a': [none, true], 2: "it's"} ;; ['\n\t\\', 'q"\'', '\x41\u00e9\101\d'] ;; 'a' 'b' ;; {'a': {'b': 1}}['a'].b
1 < 2 <= 2 != 3 ;; 'Z' < 'a' < 'é' ;; [1, 2] < [1, 3] ;; 1 < 'a' ;; 1 == 1.0 == true ;; [1] == (1,) ;; x == y
'a' in 'cat' ;; 'role' in messages[0] ;; 3 not in [1] ;; 1 in x ;; not 1 == 2 ;; 0 or '' or 'z' ;; 1 and [] ;; x or 0
'y' if x ;; 1 if x else 2 if tools else 3 ;; x ;; x.y ;; x + 1 ;; x|length ;; nothing.a ;; nothing ;; messages[9]
messages[-1].content ;; messages.0.role ;; messages[1:]|length ;; messages[::-1][0]['role'] ;; 'héllo'[1:-1] ;; 'abc'[::-2]
[1, 2, 3][-9:9] ;; [1, 2, 3][2:0:-1] ;; 'é世'[1] ;; messages[1].content|length ;; messages[0].get('a') ;; {}.get('a', false)
messages[0].items()|list ;; messages[0].keys()|list ;; messages[0].values()|first ;; messages[0]|items|list ;; [4, 5].index(5)
' a\u00a0\n'.strip() ;; 'xxaxy'.lstrip('xy') ;; 'aéé'.rstrip('é') ;; ' a  b c '.split() ;; ' a  b c '.split(none, 1)
' a  b c '.rsplit(maxsplit=1) ;; 'a,b,,c'.split(',') ;; 'a</t>b</t>c'.rsplit('</t>', 1) ;; 'a\r\nb\n\nc\n'.splitlines()
'abc'.startswith(('x', 'ab')) ;; 'abc'.endswith('') ;; 'c'.endswith('bc') ;; 'Straße é'.upper() ;; 'ÉA'.lower()
"they're a-b".title() ;; "they're a-b"|title ;; 'éA'.capitalize() ;; 'a.a.a'.replace('.', '%1', 1) ;; '-'.join(['a', 'b'])
'éab'.find('b') ;; 'abab'.rfind('ab') ;; 'aaa'.count('aa') ;; '12'.isdigit() ;; 'ab'.removeprefix('a') ;; 'ab'.removesuffix('b')
'{} {n} {{}}'.format(1, n='z') ;; '{1}{0}'.format('a', 'b') ;; '%s=%03d %.1f%%' % ('a', 7, 2.25) ;; '%s'|format([1]) ;; [].append(1)
tools|tojson ;; tools[0]|tojson(indent=2) ;; {'é😀': [], 1: none}|tojson(ensure_ascii=true) ;; x|tojson ;; 1.0|tojson
{'b': 1, 'a': {}}|tojson(sort_keys=true, separators=(',', ':')) ;; '\x01\b"'|tojson ;; ' a '|trim ;; nothing|trim ;; 3|string
x|default('d') ;; ''|default('d', true) ;; false|default(1) ;; '42'|int + 1 ;; 'x'|int ;; -2.7|int ;; '1.5'|float ;; -3|abs
2.567|round(1) ;; 2.5|round ;; 2.1|round(0, 'ceil') ;; 'a\n\nb'|indent(2) ;; 'a\nb\n'|indent('>', true) ;; '<a&"'|e ;; 1|replace(1, 2)
messages|map(attribute='role')|join(', ') ;; messages|selectattr('role', 'equalto', 'user')|list|length ;; ['a']|map('upper')|list
messages|rejectattr('role', 'in', ['user', 'system'])|map(attribute='a', default=0)|list ;; [0, 1, none]|select|list
[1, 2, 3]|reject('odd')|list ;; 'y' if []|select else 'n' ;; tools|join('|', attribute='function.name') ;; [3, 1]|sum ;; []|first
['b', 'A', 'a']|sort ;; ['b', 'A', 'a']|sort(reverse=true) ;; {'b': 1, 'A': 2}|dictsort ;; ['a', 'A', 'b']|unique|list
[2, 9, 4]|max ;; ['b', 'C']|min ;; 'abc'|reverse ;; [1, 2]|reverse|list ;; 'abc'|list ;; [1, 2]|last ;; 1|nosuch
[x is defined, x is undefined, nothing is none, 1 is not none, true is number, true is integer, 1 is true, 1.0 is float]
['a' is string, {} is mapping, [] is mapping, 'a' is iterable, 1 is iterable, {} is sequence, false is false, true is boolean]
6 is divisibleby 3 and 1 is in [1] ;; 2 is even ;; nothing is sameas none ;; range(3)|list ;; range(5, 0, -2)|list
'<' + '>'|safe + '&' ~ 1 ;; dict(a=1, b=[2]) ;; namespace(a=1).a ;; strftime_now('%Y') ;; raise_exception('no') ;; ''.__class__.__name__
"""

STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n\tc\n",
    "a \n {%- if true -%} \n b \n {%+ endif +%}\nc {{- 1 -}} \n d {{ 2 }}\n e\n\n",
    "a {% if true %} b {% endif %} c\r\n  {# note #}\n d {#- x -#} e {{ '}}' }}{{ {'a': {'b': 1}} }}",
    "{% if true %}\n  {% if true %}\n  x{% endif %}{% endif %}{{ 1 }}  {% set a = 1 %}",
    "{% raw %}\n{{ x }}{% if %}\n  {% endraw %}\n.{%- raw -%} a {%- endraw %}",
    "{% if 0 %}a{% elif '' %}b{% elif x is undefined %}c{% else %}d{% endif %}",
    "{% for m in messages if m.role != 'system' %}{{ [loop.index, loop.index0, loop.revindex, loop.first,"
    " loop.last, loop.length, loop.cycle('a', 'b')] }}{{ loop.previtem.role if not loop.first }}{% endfor %}",
    "{% for k, v in tools[0].items() %}{{ k }}{% for a in [] %}{% else %}-{{ loop.index }}{% endfor %}{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 3 %}{% break %}{% endif %}{{ i }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}{% for f in [false, none] %}{{ f }}{% endfor %}",
    "{% set n = 0 %}{% for i in [1, 2] %}{% set n = n + i %}{{ n }}{% endfor %}{{ n }}",
    "{% set s = namespace(n=0) %}{% for i in [1, 2] %}{% set s.n = s.n + i %}{% endfor %}{{ s.n }}",
    "{% if true %}{% set messages = messages[1:] %}{% endif %}{% set a, b = 1, 2 %}{{ messages|length + b }}",
    "{% set t | trim | upper %} a{{ 1 }} {% endset %}{{ t }}{% filter upper %}b{% endfilter %}",
    "{% macro f(n, s='.') %}{{ s }}{% if n %}{{ f(n - 1, s=s ~ n) }}{% endif %}{% endmacro %}{{ f(2)|length }}{{ f() }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% set messages.a = 1 %}",
    "{% for a, b in [1] %}{% endfor %}",
    "{% for a in nothing %}{% endfor %}",
    "{% if true %}",
    "{% endfor %}",
    "{{ 1 + }}",
    "{{ 'a }}",
    "{# a",
]


def test_expressions():
    sources = [
        f"{{{{ {e} }}}}" for line in EXPRESSIONS.strip().split("\n") for e in line.split(";;")
    ]
    assert len(sources) > 140
    assert disagreements(sources, VARIABLES) == []


def test_statements_and_white_space():
    assert disagreements(STATEMENTS, VARIABLES) == []


def rendering(source):
    return f"require('tshell.pretrained.template.template').render({lua(source)}, {{}})"


def test_the_assistants_part_is_plain_text():
    assert output_of(rendering("a{% generation %}b{% endgeneration %}")) == "ab"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "refuses these messages: Roles must"),
        ("\n\n{{ a.b }}", "line 3: 'a' is undefined"),
        ("{% include 'secrets' %}", "the tag 'include' is not supported"),
        ("{{ 'a' * 10 ** 12 }}", "over 64 MiB"),
        ("{{ [1] * 10 ** 12 }}", "steps"),
        ("{{ range(10 ** 9) }}", "at most 100000"),
        ("{{ 9 ** 99 }}", "too large"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "call itself"),
        ("{{ " + "(" * 200 + ")" * 200 + "}}", "nested over 100"),
        ("{{ 1" + " + 1" * 2000 + " }}", "over 1000 deep"),
        (
            "{% set s = namespace(t='ab') %}{% for i in range(99) %}{% set s.t = s.t ~ s.t %}{% endfor %}",
            "MiB",
        ),
        (
            "{% for i in range(99999) %}{% for k in range(99999) %}{% break %}{% endfor %}{% endfor %}",
            "steps",
        ),
    ],
    ids=lambda text: text[:24],
)
def test_limits_and_refusals(source, message):
    assert message in error_of(rendering(source))


@pytest.mark.full
def test_a_published_template():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer_config.json")
    assert disagreements([json.loads(Path(path).read_text())["chat_template"]], VARIABLES) == []
