/* Filters that work on one string or number, or on a value as a whole. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/jinja/builtins.h"
#include "text/jinja/marked_string.h"

static Value subject_text(const Call *call) {
    return value_to_string(call->vm, call->self);
}

static Value with_default(const Call *call) {
    bool missing =
        call->self.kind == KIND_UNDEFINED || (value_truth(call->args[1]) && !value_truth(call->self));
    return missing ? value_or(call->args[0], EMPTY) : call->self;
}

static Value attr(const Call *call) {
    Value name = value_as_string(call->vm, call->args[0]);
    return value_or(value_own_attribute(call->vm, call->self, name), value_undefined(name));
}

static Value safe(const Call *call) {
    Value s = subject_text(call);
    s.markup = true;
    return s;
}

static Value escape(const Call *call) {
    Value s = subject_text(call);
    return string_to_markup(call->vm, call->variant ? string_plain(s) : s);
}

static Value replace(const Call *call) {
    Vm *vm = call->vm;
    Value old = value_to_string(vm, call->args[0]), replacement = value_to_string(vm, call->args[1]);
    int64_t limit = is_given(call->args[2]) ? value_as_int(vm, call->args[2]) : -1;
    return string_replace(vm, string_plain(subject_text(call)), old, replacement, limit);
}

static Value format(const Call *call) {
    Vm *vm = call->vm;
    Arguments rest = call->rest;
    if (rest.keywords && rest.count > 0)
        vm_fail(vm, "format takes positional or keyword arguments, not both");
    Value values = rest.keywords ? value_object(KIND_DICT, (Object *)rest.keywords)
                                 : list_of(vm, KIND_TUPLE, rest.positional, rest.count);
    return format_percent(vm, subject_text(call), values);
}

/* An indent is given as its text or as a number of spaces. */
static Value indentation(Vm *vm, Value width) {
    if (width.kind == KIND_STRING) return width;
    Value spaces = EMPTY;
    string_repeat(vm, &spaces, LITERAL(" "), value_as_int(vm, width));
    return spaces;
}

static Value indent(const Call *call) {
    Vm *vm = call->vm;
    Value prefix = indentation(vm, value_or(call->args[0], value_int(4)));
    Value s = value_as_string(vm, call->self), out = string_slice(s, 0, 0);
    string_append(vm, &s, LITERAL("\n")); /* so that a final line break is followed by a line */
    const Object *lines = string_split_lines(vm, s, false).object;
    for (size_t i = 0; i < lines->count; i++) {
        Value line = lines->items[i];
        if (i > 0) string_add(vm, &out, STR("\n"), string_is_untrusted(s, line.text - s.text - 1));
        if (i == 0 ? value_truth(call->args[1]) : line.size > 0 || value_truth(call->args[2]))
            string_append(vm, &out, prefix);
        string_append(vm, &out, line);
    }
    return out;
}

static Value shorten(const Call *call) {
    Vm *vm = call->vm;
    int64_t length = value_as_int(vm, value_or(call->args[0], value_int(255)));
    Value ending = value_as_string(vm, value_or(call->args[2], LITERAL("...")));
    int64_t leeway = is_given(call->args[3]) ? value_as_int(vm, call->args[3]) : 5;
    int64_t ending_length = (int64_t)string_length(vm, ending);
    if (length < ending_length || leeway < 0) vm_fail(vm, "truncate got too small a length or leeway");
    if ((int64_t)value_length(vm, call->self) - length <= leeway) return call->self;
    Value kept =
        value_slice(vm, value_as_string(vm, call->self), NONE, value_int(length - ending_length), NONE);
    if (!value_truth(call->args[1]))
        kept = string_slice(kept, 0, MIN(string_find_last(vm, kept, LITERAL(" ")), kept.size));
    return value_calculate(vm, OPERATOR_ADD, kept, ending);
}

static Value wordcount(const Call *call) {
    Str s = text_of(subject_text(call));
    vm_charge(call->vm, s.size);
    int64_t words = 0;
    bool in_word = false;
    for (size_t at = 0; at < s.size;) {
        int32_t c = char_next(s, &at);
        bool is_word = c == '_' || char_is_alphanumeric(c);
        words += is_word && !in_word;
        in_word = is_word;
    }
    return value_int(words);
}

static Value tojson(const Call *call) {
    Vm *vm = call->vm;
    JsonStyle style = {value_truth(call->args[0]), value_truth(call->args[3]), NONE, LITERAL(", "),
                       LITERAL(": ")};
    if (is_given(call->args[1])) {
        style.indent = indentation(vm, call->args[1]);
        style.comma = LITERAL(",");
    }
    if (is_given(call->args[2])) {
        const Object *separators = value_to_list(vm, call->args[2]).object;
        if (separators->count != 2) vm_fail(vm, "tojson takes two separators");
        style.comma = value_as_string(vm, separators->items[0]);
        style.colon = value_as_string(vm, separators->items[1]);
    }
    return value_to_json(vm, call->self, &style);
}

/* What Python would read as a number, for strtod and strtoll: no white space around it, and no underscores
 * between its digits. Returns NULL if it has a character that no number has. */
static const char *number_text(Vm *vm, Value s, int base) {
    s = string_strip(vm, s, NONE, SIDE_BOTH);
    vm_charge(vm, s.size);
    char *text = heap_new(vm, s.size + 1)->bytes, *end = text;
    for (size_t i = 0; i < s.size; i++) {
        char c = s.text[i];
        if (c == '_' && i > 0 && i + 1 < s.size && char_digit_value(s.text[i - 1]) < base &&
            char_digit_value(s.text[i + 1]) < base)
            continue;
        if (char_digit_value(c) == 36 && c != '+' && c != '-' && c != '.') return NULL;
        *end++ = c;
    }
    *end = 0;
    return end > text ? text : NULL;
}

static bool read_real(Vm *vm, Value value, double *real) {
    if (is_number(value) || value.kind == KIND_UNDEFINED) {
        *real = value_as_real(vm, value);
        return true;
    }
    const char *text = value.kind == KIND_STRING ? number_text(vm, value, 10) : NULL;
    if (!text || strpbrk(text, "xX")) return false;
    char *end;
    *real = strtod(text, &end);
    return !*end;
}

static Value to_float(const Call *call) {
    double real;
    return read_real(call->vm, call->self, &real) ? value_float(real)
                                                  : value_or(call->args[0], value_float(0));
}

static Value to_int(const Call *call) {
    Vm *vm = call->vm;
    if (is_integer(call->self)) return value_int(call->self.integer);
    Value base = value_or(call->args[1], value_int(10));
    if (call->self.kind == KIND_STRING && is_integer(base) && base.integer >= 2 && base.integer <= 36) {
        const char *text = number_text(vm, call->self, (int)base.integer);
        char *end = NULL;
        long long integer = text ? strtoll(text, &end, (int)base.integer) : 0;
        if (end && !*end && integer != INT64_MAX && integer != INT64_MIN) return value_int(integer);
    }
    double real;
    if (!read_real(vm, call->self, &real) || isnan(real) || (isinf(real) && call->self.kind == KIND_STRING))
        return value_or(call->args[0], value_int(0));
    return value_truncate(vm, real);
}

static Value absolute(const Call *call) {
    if (!is_integer(call->self)) return value_float(fabs(value_as_real(call->vm, call->self)));
    return call->self.integer < 0 ? value_negate(call->vm, call->self) : value_int(call->self.integer);
}

/* Half to even, on the exact binary value, which is what printf does. */
static double round_decimal(double real, int64_t digits) {
    enum { MAX_DIGITS = 330, MAX_WHOLE_DIGITS = 308 };
    if (digits < 0) {
        double unit = pow(10, (double)-MAX(digits, -MAX_WHOLE_DIGITS));
        return nearbyint(real / unit) * unit;
    }
    char text[2 * MAX_DIGITS];
    snprintf(text, sizeof text, "%.*f", (int)MIN(digits, MAX_DIGITS), real);
    return strtod(text, NULL);
}

static Value round_number(const Call *call) {
    Vm *vm = call->vm;
    double real = value_as_real(vm, call->self);
    int64_t digits = value_as_int(vm, value_or(call->args[0], value_int(0)));
    Str method = text_of(value_as_string(vm, value_or(call->args[1], LITERAL("common"))));
    vm_charge(vm, 100);
    if (str_is(method, "common")) {
        if (!is_integer(call->self)) return value_float(round_decimal(real, digits));
        return digits >= 0 ? value_int(call->self.integer) : value_truncate(vm, round_decimal(real, digits));
    }
    if (!str_is(method, "ceil") && !str_is(method, "floor")) vm_fail(vm, "round takes common, ceil or floor");
    double scale = pow(10, (double)digits);
    return value_float(((str_is(method, "ceil") ? ceil : floor)(real * scale) + 0.0) / scale); /* never -0 */
}

/* Filters that chat templates have no use for. A template may name them, so long as it does not run them. */
static Value unsupported(const Call *call) {
    vm_fail(call->vm, "the template runs a filter that is not supported");
}

const Builtin scalar_filters[] = {
    {"default", with_default, "| default_value boolean"},
    {"d", with_default, "| default_value boolean"},
    {"attr", attr, "name"},
    {"tojson", tojson, "| ensure_ascii indent separators sort_keys"},
    {"string", subject_text, ""},
    {"safe", safe, ""},
    {"escape", escape, ""},
    {"e", escape, ""},
    {"forceescape", escape, "", true},
    {"trim", builtin_strip, "| chars", SIDE_BOTH},
    {"lower", builtin_change_case, "", CASING_LOWER},
    {"upper", builtin_change_case, "", CASING_UPPER},
    {"capitalize", builtin_change_case, "", CASING_CAPITALIZE},
    {"title", builtin_change_case, "", CASING_WORDS},
    {"center", builtin_pad, "| width", SIDE_BOTH},
    {"replace", replace, "old new | count"},
    {"format", format, "*"},
    {"indent", indent, "| width first blank"},
    {"truncate", shorten, "| length killwords end leeway"},
    {"wordcount", wordcount, ""},
    {"int", to_int, "| default base"},
    {"float", to_float, "| default"},
    {"abs", absolute, ""},
    {"round", round_number, "| precision method"},
    {"filesizeformat", unsupported, "*"},
    {"pprint", unsupported, "*"},
    {"random", unsupported, "*"},
    {"slice", unsupported, "*"},
    {"striptags", unsupported, "*"},
    {"urlencode", unsupported, "*"},
    {"urlize", unsupported, "*"},
    {"wordwrap", unsupported, "*"},
    {"xmlattr", unsupported, "*"},
    {0},
};
