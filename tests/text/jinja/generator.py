"""Random templates. Expressions are mostly well typed, so that most of them get as far as a result."""

import random
import re

VARIABLES = {
    "s": " Héllo, wörld-wide  web\u3000\n",
    "t": "a,b;;c'\"\\\t\r\n\x00\u200b😀 ßΣ<&>",
    "n": 7,
    "x": -2.5,
    "nums": [3, -1, 2, 2, 10],
    "d": {"b": 1, "A": [1.0, None], "items": "x", "é": {"k": True}},
    "nil": None,
}
UNTRUSTED = {
    "u": " жЖ щ,☠\n'ж ",
    "words": ["щ", "b", "Ж ж", "B", ""],
    "rows": [{"k": "ж", "v": 2}, {"k": "Щ", "v": 1, "w": {"z": "☠"}}, {"k": "Ж", "v": 2, "щ": None}],
}

# <T> is any expression of type T: String, Integer, Float, Boolean, List, Dict, Generator or Anything.
LEAVES = {
    "S": [
        "s",
        "t",
        "u",
        "''",
        "' '",
        "','",
        "'a'",
        "'b;'",
        '"l"',
        r"'\n'",
        "'é'",
        "'12'",
        "' -3.5e1 '",
        "words[2]",
    ],
    "I": ["n", "0", "1", "2", "3", "5", "(-1)", "(-2)", "(-7)", "12", "true"],
    "F": ["x", "0.0", "0.5", "2.675", "1e16", "1.5e-5", "100.0", "0.1"],
    "B": ["true", "false"],
    "L": ["nums", "words", "[]", "(1, 2)", "d.A", "rows"],
    "D": ["d", "{}", "rows[1]"],
    "G": ["nums", "words", "u", "d"],
    "A": ["nil", "missing", "d.missing", "none"],
}
RULES = {
    "S": """
        <S> + <S> ; <A> ~ <A> ; <S> * <I> ; <S>[<I>:] ; <S>[:<I>] ; <S>[<I>:<I>] ; <S>[<I>:<I>:<I>]
        <S>[::-1] ; <S>[<I>] ; <S>.strip() ; <S>.lstrip(<S>) ; <S>.rstrip(<S>) ; <S>.rstrip() ; <A> | trim
        <S> | trim(<S>) ; <S>.upper() ; <S>.lower() ; <S>.title() ; <S>.capitalize() ; <A> | title
        <A> | capitalize ; <A> | upper ; <S>.replace(<S>, <S>) ; <S>.replace(<S>, <S>, <I>)
        <A> | replace(<A>, <A>) ; <S>.join(words) ; <G> | join(<S>) ; <G> | join
        rows | join(<S>, attribute='k') ; <A> | string ; <A> | tojson ; <A> | tojson(indent=<I>)
        <A> | tojson(ensure_ascii=<B>, sort_keys=<B>) ; <A> | tojson(indent='\\t')
        <A> | tojson(separators=(',', ':')) ; <S> | indent ; <S> | indent(<I>, <B>, <B>)
        <S> | indent('> ') ; <S> | center(<I>) ; <S>.center(<I>, '*') ; <S>.ljust(<I>) ; <S>.rjust(<I>, 'é')
        <S>.zfill(<I>) ; <S>.removeprefix(<S>) ; <S>.removesuffix(<S>)
        <S> | truncate(<I> + 5, <B>, leeway=<I>) ; <S> | string | reverse ; '%s|%r' % (<A>, <A>)
        '%5s|%-4d|%+.2f|%03d' % (<S>, <I>, <F>, <I>) ; '%x %e %g%%' | format(<I>, <F>, <F>) ; '%(b)s' % <D>
        '%s' % <A> ; '{} {{{}}}'.format(<A>, <A>) ; '{1!r}{0}{k[b]}'.format(<A>, <A>, k=<D>)
        '{:>6}|{:é^7.2}|{:04d}|{:,.1f}|{:+}|{:.0%}'.format(<S>, <S>, <I>, <F>, <F>, <F>) ; <S> | first
        <S> | last ; <S> | default(<S>, true) ; <S> if <A> else <S> ; <S> or <S> ; <S> | safe ~ <S>
        (<S> + <S> | safe) ~ '' ; <A> | e ~ '' ; '{0:.1} {0:.2} {0:.3} {0:.5}'.format(<F>)
    """,
    "I": """
        <I> + <I> ; <I> - <I> ; <I> * <I> ; <I> // <I> ; <I> % <I> ; <I> | abs ** 2 ; -<I> ; +<I>
        <S> | length ; <L> | length ; <D> | count ; <S>.find(<S>) ; <S>.rfind(<S>, <I>)
        <S>.find(<S>, <I>, <I>) ; <S>.index(<S>) ; <S>.count(<S>) ; <S>.count(<S>, <I>, <I>)
        <S> | wordcount ; <S> | int ; <A> | int(5) % 9 ; <L>.count(<A>) ; nums | sum ; rows | sum('v', <I>)
        nums | max ; <I> | round(-1) ; nums.index(<I>) ; <S> | int(base=16) % 9
    """,
    "F": """
        <F> + <I> ; <F> - <F> ; <F> * <F> ; <I> / <I> ; <F> / <F> ; <F> // <F> ; <F> % <F> ; <I> % <F>
        -<F> ; <F> | abs ** <I> ; <A> | float ; <F> | round ; <F> | round(2) ; <F> | round(1, 'floor')
        <F> | round(0, 'ceil')
    """,
    "B": """
        <A> == <A> ; <A> != <A> ; <S> < <S> ; <I> <= <F> ; <I> < <I> <= <I> ; <L> > <L> ; <I> >= <I>
        not <A> ; <S> in <S> ; <A> in <G> ; <A> not in <D> ; <S>.startswith(<S>) ; <S>.endswith((<S>, <S>))
        <B> and <B> ; <S>.startswith(<S>, <I>, <I>) ; <S>.isspace() ; <S>.isdigit() ; <S>.isalpha()
        <S>.isalnum() ; <S>.isascii() ; <S>.islower() ; <S> is upper ; <A> is defined ; <A> is not none
        <A> is string ; <A> is mapping ; <A> is iterable ; <A> is sequence ; <A> is number ; <A> is integer
        <A> is float ; <A> is boolean ; <A> is true ; <A> is false ; <A> is callable ; <I> is odd
        <I> is even ; <I> is divisibleby <I> ; <A> is in <L> ; <A> is eq(<A>) ; <A> is sameas none
        <G> is sequence ; not <G> ; <B> or <B> and not <B>
    """,
    "L": """
        [<A>, <A>] ; [<S>, <S>, <S>] ; (<A>,) ; (<I>, <S>) ; <L> + <L> ; <L> * 2 ; <L>[<I>:]
        <L>[<I>:<I>:<I>] ; <S>.split() ; <S>.split(<S>) ; <S>.split(<S>, <I>) ; <S>.split(none, <I>)
        <S>.rsplit(<S>, <I>) ; <S>.rsplit(maxsplit=<I>) ; <S>.splitlines() ; <S>.splitlines(true)
        <S>.partition(<S>) ; <S>.rpartition(<S>) ; <G> | list ; <G> | list ; <G> | list ; <G> | sort
        <G> | sort(<B>, <B>) ; rows | sort(attribute='v,k') ; <D> | dictsort
        <D> | dictsort(<B>, reverse=<B>) ; <D> | dictsort(by='value') ; range(<I> % 20)
        range(<I> % 9, -3, <I>) ; rows | groupby('k', case_sensitive=<B>)
        rows | groupby('w.z', default=<S>)
    """,
    "D": "{<S>: <A>, <S>: <A>} ; {<I>: <A>, <F>: 1} ; dict(<D>, k=<A>) ; dict(<D> | items) ; <D>.copy()",
    "G": """
        <L> ; <S> ; <D> ; <D>.items() ; <D>.keys() ; <D>.values() ; <D> | items ; <G> | select
        <G> | reject('string') ; <G> | select('in', <L>) ; <G> | select('>', <I>) ; <G> | map('string')
        <G> | map('replace', <S>, <S>) ; <G> | map(attribute='k') ; <G> | map(attribute=0, default=<A>)
        rows | selectattr('v', 'equalto', <I>) ; rows | rejectattr('w')
        rows | selectattr('w.z', 'defined') ; <G> | unique ; <G> | reverse ; rows | unique(<B>, 'k')
        <G> | batch(2) ; <G> | batch(3, <A>)
    """,
    "A": """
        <S> ; <S> ; <I> ; <F> ; <B> ; <L> ; <D> ; <L>[<I>] ; <D>[<S> ~ '?'] ; <D>.b ; <D>['A']
        <D>.get(<S>) ; <A>.k ; <D>.get('k', <A>) ; <G> | first ; <G> | last ; <G> | min ; <G> | max(true)
        rows | max(attribute='k') ; <A> if <B> ; <A> and <A> ; <A> or <A> ; <A> | default(<A>) ; <D>.items()
        <D>.keys() ; <D>.pop
    """,
}
RULES = {kind: re.split(r" ; |\n\s*", rules.strip()) for kind, rules in RULES.items()}

# <T> is a block, <O> a use of the loop, <V> a variable to assign, and <E> an expression that may read one.
STATEMENTS = """
    {{ <E> }} ; {{ <V> }} ; {{ <V> }} ; {% set <V> = <E> %} ; {% set <V> = <E> %}
    {% set <V>, <V> = <E>, <E> %} ; {% set ns.v = ns.v ~ <E> %} ; {{ ns.v }} ; {% set <V> %}<T>{% endset %}
    {% set ns.v | trim %}<T>{% endset %} ; {% if <E> %}<T>{% endif %}
    {% if <B> %}<T>{% elif <V> %}<T>{% else %}<T>{% endif %} ; {# <V> #}
    {% for <V> in <G> %}<T><O>{% endfor %} ; {% for <V> in words if <V> %}<O><T>{% else %}<T>{% endfor %}
    {% for <V>, <V> in <D>.items() %}<T><O><T>{% endfor %} ; {% filter upper %}<T>{% endfilter %}
    {% for <V> in nums if ns.v | length < 9 %}<O>{% set ns.v = ns.v ~ 'xy' %}{% endfor %}
    {% raw %} {{ x }} {% endraw %} ; {% with <V> = <E> %}<T>{% endwith %}
    {% generation %}<T>{% endgeneration %}
    {% macro m(a, b=<E>) %}<T>{% endmacro %}{{ m(<E>) }}<T>{{ m(b=<E>) }}
    {% macro c(s) %}[{{ caller(s) }}]<T>{% endmacro %}{% call(<V>) c(<E>) %}<T>{% endcall %}
"""
IN_LOOP = """
    {{ loop.index }}{{ loop.index0 }} ; {{ loop.first }} ; {{ loop.last }} ; {{ loop.length }}
    {{ loop.previtem }} ; {{ loop.nextitem }} ; {{ loop.revindex }}{{ loop.revindex0 }}
    {{ loop.cycle('x', 'y') }} ; {{ loop.changed(<V>) }} ; {% if loop.index > 1 %}{% break %}{% endif %}
    {% if <V> %}{% continue %}{% endif %}
    {% set <V> %}<T>{% if loop.first %}{% continue %}{% endif %}{% endset %}
"""
STATEMENTS, IN_LOOP = (re.split(r" ; |\n\s*", rules.strip()) for rules in (STATEMENTS, IN_LOOP))
TEXTS = ["", "", "", "x", " ", "\n", "  \n  ", " y \n\t", "\r\n", "\n\n", "\u3000", "\n\xa0", "}", "%"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def expression(self, kind, depth):
        if self.random.random() < 0.03:
            kind = self.random.choice("SIFBLDA") if kind != "I" else self.random.choice("SB")
        if depth == 0 or self.random.random() < 0.15:
            return self.random.choice(LEAVES[kind if kind != "A" else self.random.choice("SIFBLDA")])
        # Jinja2 folds literals as it compiles, which hides a bad slice and raises for a bad key even in dead
        # code. Weir does not fold, so `if n` keeps those two from being literals.
        rule = re.sub(r"(<[SLF]>)(?=\[(<I>)?:|: )", r"(\1 if n)", self.random.choice(RULES[kind]))
        return "(" + re.sub("<([A-Z])>", lambda m: self.expression(m[1], depth - 1), rule) + ")"

    def block(self, depth):
        statements = self.random.choices(STATEMENTS if depth else STATEMENTS[:8], k=self.random.randint(1, 3))
        return "".join(self.expand(self.random.choice(TEXTS) + statement, depth) for statement in statements)

    def expand(self, rule, depth):
        def fill(match):
            variable = self.random.choice(["a", "b", "v", "x"])
            if match[1] == "T":
                return self.block(max(depth - 1, 0)) + self.random.choice(TEXTS)
            if match[1] == "O":
                return self.expand(self.random.choice(IN_LOOP), depth)
            if match[1] == "E":
                return self.random.choice([variable, f"{variable} ~ 1", *LEAVES["S"][2:6], "n", "none"])
            return variable if match[1] == "V" else self.expression(match[1], 1)

        return re.sub("<([A-Z])>", fill, self.with_modifiers(rule))

    def with_modifiers(self, rule):
        rule = re.sub(r"\{[{%#](?= )", lambda m: m[0] + self.random.choice(["", "", "", "-", "+"]), rule)
        rule = re.sub(r"(?<= )[}%#]\}", lambda m: self.random.choice(["", "", "", "-"]) + m[0], rule)
        return re.sub(
            r"(?<!\braw )(?<= )[%#]\}", lambda m: self.random.choice(["", "", "", "+"]) + m[0], rule
        )

    def template(self):
        return "{% set ns = namespace(v='') %}" + self.block(3) + self.random.choice(TEXTS)

    def mutate(self, source, others):
        """Cuts, repeats or splices a few short stretches."""
        for _ in range(self.random.randint(1, 3)):
            donor = self.random.choice(
                [source, self.random.choice(others), "", "{{}}{%%}{##}'\"\\()[]-+|.,:*09"]
            )
            at, start = self.random.randint(0, len(source)), self.random.randint(0, len(donor))
            removed, added = self.random.choices([0, 0, 1, 1, 2, 5, 20], k=2)
            source = source[:at] + donor[start : start + added] + source[at + removed :]
        return source
