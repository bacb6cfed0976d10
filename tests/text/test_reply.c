#include "base/random.h"
#include "base/size.h"
#include "base/utf8.h"
#include "support/check.h"
#include "text/reply.h"

static const Str stops[] = {{"END", 3}, {"aab", 3}, {"\xC3\xA9!", 3}, {"xENDx", 5}};

/* Feeds `text` whole, or with `random` in random pieces. */
static Reply parse(Str text, bool in_reasoning, Random *random) {
    Reply reply = {0};
    Error error;
    ReplyOptions options = {reply_format_of(STR("<think>")), in_reasoning, false, stops, COUNT_OF(stops)};
    REQUIRE_OK(reply_start(&reply, options, &error), error);
    for (size_t at = 0, size; at < text.size; at += size) {
        size = random ? 1 + random_below(random, 4) : text.size;
        REQUIRE_OK(reply_add(&reply, str_slice(text, at, MIN(at + size, text.size)), &error), error);
        CHECK(utf8_valid_size(buffer_str(&reply.answer)) == reply.answer.size);
        CHECK(utf8_valid_size(buffer_str(&reply.reasoning)) == reply.reasoning.size);
    }
    REQUIRE_OK(reply_finish(&reply, &error), error);
    return reply;
}

static void test_examples(void) {
    static const struct {
        const char *text;
        bool in_reasoning;
        const char *reasoning, *answer;
    } examples[] = {
        {"\n<think>\na\n\nb\n</think>\n\nc \n", false, "a\n\nb", "c \n"},
        {"a END</think>b END c", true, "a END", "b "},
        {"  indented <think> is talk", false, "", "  indented <think> is talk"},
        {"</think>\nc", false, "", "c"},
        {"<thin", false, "", "<thin"},
        {"never closed </thi", true, "never closed </thi", ""},
        {"aaab", false, "", "a"},
        {"xENDx", false, "", "x"},
        {"EN\xFF\xE2\x82", false, "", "EN\xEF\xBF\xBD\xEF\xBF\xBD"},
    };
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        Reply reply = parse(str_from(examples[i].text), examples[i].in_reasoning, NULL);
        CHECK_STR(buffer_str(&reply.reasoning), examples[i].reasoning);
        CHECK_STR(buffer_str(&reply.answer), examples[i].answer);
        reply_free(&reply);
    }
}

static void test_any_split_gives_the_same(void) {
    static const char *const pieces[] = {
        "<think>",  "</think>",         "</",       "<",   "\n", " ", "a", "b", "x", "EN", "D", "!",
        "\xC3\xA9", "\xF0\x9F\x98\x80", "\xF0\x9F", "\x80"};
    Random random = {1};
    for (int round = 0; round < 20000; round++) {
        Buffer text = {0};
        for (uint32_t n = random_below(&random, 16); n > 0; n--)
            buffer_add(&text, str_from(pieces[random_below(&random, COUNT_OF(pieces))]));
        Reply whole = parse(buffer_str(&text), round % 2, NULL),
              split = parse(buffer_str(&text), round % 2, &random);
        CHECK_STR(buffer_str(&split.reasoning), buffer_str(&whole.reasoning).data);
        CHECK_STR(buffer_str(&split.answer), buffer_str(&whole.answer).data);
        CHECK(split.stopped == whole.stopped &&
              str_find(buffer_str(&split.answer), stops[0], 0) == STR_NOT_FOUND);
        reply_free(&whole);
        reply_free(&split);
        buffer_free(&text);
    }
}

int main(void) {
    test_examples();
    test_any_split_gives_the_same();
    return check_result();
}
