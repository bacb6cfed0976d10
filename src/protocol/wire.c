#include "protocol/wire.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <time.h>

static bool take(const char **at, const char *conversion) {
    size_t size = strlen(conversion);
    if (strncmp(*at, conversion, size) != 0) return false;
    *at += size;
    return true;
}

static bool convert_count(const char **at, va_list *args, uint64_t *count) {
    // NOLINTBEGIN(bugprone-branch-clone): the types differ
    if (take(at, "%u"))
        *count = va_arg(*args, unsigned);
    else if (take(at, "%lu"))
        *count = va_arg(*args, unsigned long);
    else if (take(at, "%llu"))
        *count = va_arg(*args, unsigned long long);
    else if (take(at, "%zu"))
        *count = va_arg(*args, size_t);
    else
        return false;
    // NOLINTEND(bugprone-branch-clone)
    return true;
}

static void convert(Buffer *out, const char **at, va_list *args) {
    uint64_t count;
    if (convert_count(at, args, &count)) {
        buffer_printf(out, "%" PRIu64, count);
    } else if (take(at, "%.*s")) {
        size_t size = (size_t)va_arg(*args, int);
        json_write_string(out, (Str){va_arg(*args, const char *), size});
    } else if (take(at, "%s")) {
        json_write_string(out, str_from(va_arg(*args, const char *)));
    } else if (take(at, "%p")) {
        json_write(out, va_arg(*args, const Json *));
    } else if (take(at, "%g")) {
        json_write_number(out, va_arg(*args, double));
    } else {
        assert((*at)[1] == 'd');
        *at += 2;
        buffer_add(out, va_arg(*args, int) ? STR("true") : STR("false"));
    }
}

void wire(Buffer *out, const char *pattern, ...) {
    va_list args;
    va_start(args, pattern);
    for (const char *at = pattern; *at;) {
        size_t plain = strcspn(at, "%");
        char *room = buffer_extend(out, plain);
        for (size_t i = 0; room && i < plain; i++) room[i] = at[i] == '\'' ? '"' : at[i];
        at += plain;
        if (*at) convert(out, &at, &args);
    }
    va_end(args);
}

void wire_comma(Buffer *out) {
    if (out->size && !strchr("[{", out->data[out->size - 1])) buffer_add_byte(out, ',');
}

void wire_optional(Buffer *out, const char *key, const char *text) {
    wire_comma(out);
    text ? wire(out, "%s:%s", key, text) : wire(out, "%s:null", key);
}

void wire_time(Buffer *out, double seconds) {
    time_t whole = (time_t)seconds;
    struct tm parts;
    char text[32] = "";
    if (gmtime_r(&whole, &parts)) strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    buffer_printf(out, "\"%s.%06dZ\"", text, (int)((seconds - floor(seconds)) * 1e6));
}

double wire_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void wire_event_open(Buffer *out, const char *type) {
    buffer_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void wire_event_close(Buffer *out) {
    buffer_add(out, STR("}\n\n"));
}
