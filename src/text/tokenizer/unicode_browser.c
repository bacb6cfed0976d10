/* Unicode's tables as the browser has them. */
#include <emscripten.h>

#include "base/size.h"
#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

// clang-format off
EM_JS(int, host_category, (int32_t c), { return Module.text.category(c); })
EM_JS(size_t, host_convert, (const char *text, size_t size, const char *form), { return Module.text.convert(text >>> 0, size, UTF8ToString(form)); })
EM_JS(void, host_take, (char *out), { Module.text.take(out >>> 0); })
EM_JS(size_t, host_grapheme, (const char *text, size_t size), { return Module.text.grapheme(text >>> 0, size); })
// clang-format on

uint32_t unicode_category(int32_t c) {
    return (uint32_t)host_category(c);
}

static void convert(Str text, UnicodeForm form, Buffer *out) {
    static const char *const names[] = {[FORM_NFC] = "NFC",
                                        [FORM_NFD] = "NFD",
                                        [FORM_NFKC] = "NFKC",
                                        [FORM_NFKD] = "NFKD",
                                        [FORM_LOWERCASE] = "lower"};
    char *room = buffer_extend(out, host_convert(text.data, text.size, names[form]));
    if (room) host_take(room);
}

void unicode_convert(Str text, UnicodeForm form, Buffer *out) {
    size_t start = 0;
    for (size_t at = 0, next = 0; form != FORM_LOWERCASE && at < text.size; at = next) {
        if (!unicode_may_be_too_new(utf8_next(text, &next))) continue;
        convert(str_slice(text, start, at), form, out);
        buffer_add(out, str_slice(text, at, next));
        start = next;
    }
    convert(str_slice(text, start, text.size), form, out);
}

size_t unicode_grapheme_end(Str text, size_t at) {
    enum { LONGEST_CLUSTER = 256 };
    size_t end = MIN(at + LONGEST_CLUSTER, text.size);
    while (end < text.size && utf8_is_continuation(text.data[end])) end++;
    return at + host_grapheme(text.data + at, end - at);
}
