/* Runaway templates stop with an error, huge conversations do not, and threads can share a template. */
#include <pthread.h>

#include "base/parallel.h"
#include "base/size.h"
#include "base/system.h"
#include "support/check.h"
#include "text/jinja/jinja.h"

static void expect_refusal(Str source, const char *cause) {
    Error error = {0};
    Rendered rendered = {0};
    Template *parsed = jinja_parse(source, &error);
    CHECK(!parsed || !jinja_render(parsed, NULL, 0, 0, &rendered, &error));
    if (!CHECK(error.code == ERROR_TEMPLATE && strstr(error.message, cause)))
        fprintf(stderr, "%.*s: %s\n", STR_ARG(source), error.message);
    CHECK(!rendered.text.data && !rendered.untrusted.data);
    jinja_free(parsed);
}

static void test_deep_syntax(void) {
    static const char *const repeats[][2] = {{"{{ ", "("},          {"{{ ", "["},
                                             {"{{ ", "{1:"},        {"{{ ", "-"},
                                             {"{{ ", "not "},       {"{{ ", "f("},
                                             {"{{ a", ".b"},        {"{{ a", "|trim"},
                                             {"{{ a", " if a"},     {"{{ ", "a if a else "},
                                             {"{{ ", "a is in ["},  {"{% set ", "("},
                                             {"", "{% if a %}"},    {"", "{% set a %}"},
                                             {"", "{% call f() %}"}};
    for (size_t i = 0; i < COUNT_OF(repeats); i++) {
        Buffer source = {0};
        buffer_add(&source, str_from(repeats[i][0]));
        for (int k = 0; k < 50000; k++) buffer_add(&source, str_from(repeats[i][1]));
        expect_refusal(buffer_str(&source), "nested too deeply");
        buffer_free(&source);
    }
    expect_refusal(STR("a\xC3"), "not UTF-8");
}

#define REPEATEDLY(start, next)                                                                              \
    "{% set ns = namespace(a=" start ") %}{% for i in range(9999) %}{% set ns.a = " next " %}{% endfor %}"

static void test_runaways(void) {
    static const char *const cases[][2] = {
        {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply"},
        {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "too deeply"},
        {"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "too deeply"},
        {"{% set ns = namespace() %}{% set ns.a = ns %}{{ ns }}", "too deeply"},
        {REPEATEDLY("1", "[ns.a]") "{{ ns.a | tojson }}", "too deeply"},
        {REPEATEDLY("1", "[ns.a]") "{{ ns.a < [ns.a] }}", "too deeply"},
        {REPEATEDLY("1", "(ns.a,)") "{{ {ns.a: 1} }}", "too deeply"},
        {REPEATEDLY("[1]", "ns.a | map('int')") "{{ ns.a | list }}", "too deeply"},
        {REPEATEDLY("'a'", "ns.a + ns.a"), "too much memory"},
        {"{{ [1] * 10 ** 18 }}", "too much memory"},
        {"{{ 'ab' * 10 ** 18 }}", "too long"},
        {"{% set s = 'a' * 99999 %}{% for i in range(99999) %}{{ s }}{% endfor %}", "too long"},
        {"{% set s = 'a' * 99999 %}{% for i in range(99999) %}{{ 'b' in s }}{% endfor %}", "too many steps"},
        {"{% set r = range(99999) %}{% for i in r %}{{ -1 in r }}{% endfor %}", "too many steps"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) expect_refusal(str_from(cases[i][0]), cases[i][1]);
}

/* The limit on depth must keep to the stack that jinja.h asks for. Sanitizers need more. */
static void *test_limits(void *unused) {
    test_deep_syntax();
    test_runaways();
    return unused;
}

static void test_limits_on_a_small_stack(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    REQUIRE(pthread_attr_init(&attributes) == 0);
#ifndef __SANITIZE_ADDRESS__
    REQUIRE(pthread_attr_setstacksize(&attributes, 1 << 20) == 0);
#endif
    REQUIRE(pthread_create(&thread, &attributes, test_limits, NULL) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
    pthread_attr_destroy(&attributes);
}

enum { TURNS = 200, MESSAGE_BYTES = 1 << 20 };

typedef struct Conversation {
    const Template *parsed;
    uint32_t message_bytes;
} Conversation;

static bool render_conversation(void *context, size_t index, uint32_t worker, Error *error) {
    (void)index, (void)worker;
    const Conversation *conversation = context;
    size_t size = conversation->message_bytes;
    char *content = mem_alloc(size + 1, 1);
    REQUIRE(content);
    memset(content, 'x', size);
    JsonMember members[] = {{STR("role"), {JSON_STRING, 4, .text = "user"}},
                            {STR("content"), {JSON_STRING, (uint32_t)size, .text = content}}};
    Json turns[TURNS], messages = {JSON_ARRAY, TURNS, .items = turns};
    for (size_t i = 0; i < TURNS; i++) turns[i] = (Json){JSON_OBJECT, COUNT_OF(members), .members = members};

    Rendered out;
    REQUIRE_OK(
        jinja_render(conversation->parsed, &(JinjaVariable){"messages", &messages, true}, 1, 0, &out, error),
        *error);
    const Str head = STR("<user>");
    size_t turn_size = head.size + size + 1;
    REQUIRE(out.text.size == TURNS * turn_size && out.untrusted.size == out.text.size);
    for (size_t at = 0; at < out.text.size; at += turn_size) {
        const char *text = out.text.data + at, *marks = out.untrusted.data + at;
        REQUIRE(memcmp(text, head.data, head.size) == 0 && memcmp(text + head.size, content, size) == 0);
        REQUIRE(!memchr(marks, 1, head.size) && !memchr(marks + head.size, 0, size) && !marks[turn_size - 1]);
    }
    rendered_free(&out);
    mem_free(content);
    return true;
}

/* Copying the text so far at each turn would take more steps and memory than the limits allow. */
static void test_conversations(void) {
    Error error = {0};
    Template *parsed =
        jinja_parse(STR("{% set ns = namespace(text='') %}{% for m in messages %}"
                        "{% set ns.text = ns.text + '<' + m.role + '>' + m.content | trim ~ ';' %}"
                        "{% if not ns.text.endswith(';') %}?{% endif %}{% endfor %}{{ ns.text }}"),
                    &error);
    REQUIRE_OK(parsed, error);
    double start = system_seconds();
    CHECK(render_conversation(&(Conversation){parsed, MESSAGE_BYTES}, 0, 0, &error));
    printf("%d turns of 1 MiB: %.2f s, peak %.0f MiB\n", TURNS, system_seconds() - start,
           (double)system_peak_rss() / (1 << 20));
    CHECK(parallel_for(4, 64, render_conversation, &(Conversation){parsed, 100}, &error));
    jinja_free(parsed);
}

int main(void) {
    test_conversations();
    test_limits_on_a_small_stack();
    return check_result();
}
