#include "base/report.h"

#include <inttypes.h>

void report_key(Buffer *out, const char *key) {
    if (out->size && !strchr("[{", out->data[out->size - 1])) buffer_add(out, STR(", "));
    if (key) buffer_printf(out, "\"%s\": ", key);
}

void report_open(Buffer *out, const char *key, char bracket) {
    report_key(out, key);
    buffer_add_byte(out, bracket);
}

void report_close(Buffer *out, char bracket) {
    buffer_add_byte(out, bracket);
}

void report_text(Buffer *out, const char *key, Str text) {
    report_key(out, key);
    if (text.data)
        json_write_string(out, text);
    else
        json_write(out, NULL);
}

void report_count(Buffer *out, const char *key, uint64_t count) {
    report_key(out, key);
    buffer_printf(out, "%" PRIu64, count);
}

void report_number(Buffer *out, const char *key, double number) {
    report_key(out, key);
    json_write_number(out, number);
}

void report_flag(Buffer *out, const char *key, bool flag) {
    report_key(out, key);
    buffer_add(out, flag ? STR("true") : STR("false"));
}
