/* Regex on the browser's own engine. browser/text.js respells the patterns. */
#include <emscripten.h>

#include "base/memory.h"
#include "text/tokenizer/regex.h"

// clang-format off
EM_JS(int, host_compile, (const char *pattern, size_t size, bool literal), { return Module.text.compile(pattern >>> 0, size, literal); })
EM_JS(void, host_forget, (int id), { Module.text.forget(id); })
EM_JS(bool, host_find, (int id, const char *text, size_t size, size_t from, Span *match), { return Module.text.find(id, text >>> 0, size, from, match >>> 0); })
// clang-format on

struct Regex {
    int id;
};

Regex *regex_compile(Str pattern, bool literal, Error *error) {
    Regex *regex = mem_alloc(1, sizeof *regex);
    if (!regex) return (void)fail_memory(error), NULL;
    if ((regex->id = host_compile(pattern.data, pattern.size, literal))) return regex;
    mem_free(regex);
    error_set(error, ERROR_UNSUPPORTED, "this browser cannot run the tokenizer's pattern \"%.*s\"",
              STR_ARG(pattern));
    return NULL;
}

void regex_free(Regex *regex) {
    if (regex) host_forget(regex->id);
    mem_free(regex);
}

RegexScratch *regex_scratch_new(void) {
    return mem_alloc(1, 1);
}

void regex_scratch_free(RegexScratch *scratch) {
    mem_free(scratch);
}

bool regex_find(const Regex *regex, RegexScratch *scratch, Str text, size_t from, Span *match, Error *error) {
    (void)scratch, (void)error;
    if (!host_find(regex->id, text.data, text.size, from, match))
        *match = (Span){STR_NOT_FOUND, STR_NOT_FOUND};
    return true;
}
