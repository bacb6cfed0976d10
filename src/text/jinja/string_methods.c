/* The methods of Python's str. */
#include "text/jinja/builtins.h"
#include "text/jinja/marked_string.h"

Value builtin_change_case(const Call *call) {
    Value s = string_change_case(call->vm, value_to_string(call->vm, call->self), (Casing)call->variant);
    return call->variant == CASING_WORDS ? string_plain(s) : s;
}

Value builtin_strip(const Call *call) {
    return string_strip(call->vm, value_to_string(call->vm, call->self), call->args[0], (Side)call->variant);
}

Value builtin_pad(const Call *call) {
    int64_t width = value_as_int(call->vm, value_or(call->args[0], value_int(80)));
    Value fill = value_or(call->args[1], LITERAL(" "));
    return string_pad(call->vm, value_to_string(call->vm, call->self), width, fill, (Side)call->variant);
}

static Value zfill(const Call *call) {
    Value s = call->self;
    size_t sign = s.size > 0 && (s.text[0] == '+' || s.text[0] == '-');
    int64_t width = MAX(value_as_int(call->vm, call->args[0]), 0) - (int64_t)sign;
    Value out = string_slice(s, 0, sign);
    string_append(call->vm, &out,
                  string_pad(call->vm, string_slice(s, sign, s.size), width, LITERAL("0"), SIDE_LEFT));
    return out;
}

static Value inserted(const Call *call, Value value) {
    return call->self.markup ? string_to_markup(call->vm, value) : value_as_string(call->vm, value);
}

static Value replace(const Call *call) {
    Vm *vm = call->vm;
    Value old = value_as_string(vm, call->args[0]), replacement = inserted(call, call->args[1]);
    return string_replace(vm, call->self, old, replacement,
                          value_as_int(vm, value_or(call->args[2], value_int(-1))));
}

static Value join(const Call *call) {
    const Object *parts = value_to_list(call->vm, call->args[0]).object;
    Value out = string_slice(call->self, 0, 0);
    for (size_t i = 0; i < parts->count; i++) {
        if (i > 0) string_append(call->vm, &out, call->self);
        string_append(call->vm, &out, inserted(call, parts->items[i]));
    }
    return out;
}

static Value format(const Call *call) {
    return format_braces(call->vm, call->self, call->rest);
}

/* The first or last separator, which is one character of white space if none is given. */
static bool find_separator(Vm *vm, Value s, Value separator, Side side, size_t *begin, size_t *end) {
    if (is_given(separator)) {
        if (value_as_string(vm, separator).size == 0) vm_fail(vm, "the separator is empty");
        *begin = side == SIDE_LEFT ? string_find(vm, s, separator, 0) : string_find_last(vm, s, separator);
        *end = *begin + separator.size;
        return *begin != STR_NOT_FOUND;
    }
    bool left = side == SIDE_LEFT;
    for (size_t at = left ? 0 : s.size; left ? at < s.size : at > 0;) {
        vm_charge(vm, 1);
        size_t from = at;
        if (!char_is_space(left ? char_next(text_of(s), &at) : char_previous(text_of(s), &at))) continue;
        *begin = MIN(from, at);
        *end = MAX(from, at);
        return true;
    }
    return false;
}

static Value split(const Call *call) {
    Vm *vm = call->vm;
    Side side = (Side)call->variant;
    Value parts = list_new(vm, KIND_LIST), rest = call->self, separator = call->args[0];
    for (int64_t limit = value_as_int(vm, value_or(call->args[1], value_int(-1)));; limit -= limit > 0) {
        if (!is_given(separator) && (rest = string_strip(vm, rest, NONE, side)).size == 0) break;
        size_t begin, end;
        if (!find_separator(vm, rest, separator, side, &begin, &end) || limit == 0) {
            list_push(vm, parts, rest);
            break;
        }
        Value before = string_slice(rest, 0, begin), after = string_slice(rest, end, rest.size);
        list_push(vm, parts, side == SIDE_LEFT ? before : after);
        rest = side == SIDE_LEFT ? after : before;
    }
    if (side == SIDE_RIGHT) list_reverse(parts);
    return parts;
}

static Value partition(const Call *call) {
    Value s = call->self;
    size_t begin, end;
    if (!find_separator(call->vm, s, value_as_string(call->vm, call->args[0]), (Side)call->variant, &begin,
                        &end))
        begin = end = call->variant == SIDE_LEFT ? s.size : 0;
    Value parts[] = {string_slice(s, 0, begin), string_slice(s, begin, end), string_slice(s, end, s.size)};
    return list_of(call->vm, KIND_TUPLE, parts, COUNT_OF(parts));
}

static Value splitlines(const Call *call) {
    return string_split_lines(call->vm, call->self, value_truth(call->args[0]));
}

/* The part between the optional second and third arguments. Returns false if it starts after it ends. */
static bool searched_part(const Call *call, Value *part) {
    Vm *vm = call->vm;
    size_t begin = 0, end = call->self.size;
    bool inside = !is_given(call->args[1]) ||
                  string_offset(vm, call->self, value_as_int(vm, call->args[1]), &begin) ||
                  call->args[1].integer < 0;
    if (is_given(call->args[2])) string_offset(vm, call->self, value_as_int(vm, call->args[2]), &end);
    *part = string_slice(call->self, begin, MAX(begin, end));
    return inside && begin <= end;
}

static bool has_affix(Vm *vm, Value s, Value affix, int side) {
    if (value_as_string(vm, affix).size > s.size) return false;
    size_t begin = side == SIDE_LEFT ? 0 : s.size - affix.size;
    return value_equal(vm, string_slice(s, begin, begin + affix.size), affix);
}

static Value starts_or_ends(const Call *call) {
    Value part, wanted = call->args[0];
    bool inside = searched_part(call, &part), several = wanted.kind == KIND_TUPLE;
    for (size_t i = 0; i < (several ? wanted.object->count : 1); i++)
        if (has_affix(call->vm, part, several ? wanted.object->items[i] : wanted, call->variant) && inside)
            return value_bool(true);
    return value_bool(false);
}

static Value remove_affix(const Call *call) {
    Value s = call->self, affix = call->args[0];
    if (!has_affix(call->vm, s, affix, call->variant)) return s;
    return call->variant == SIDE_LEFT ? string_slice(s, affix.size, s.size)
                                      : string_slice(s, 0, s.size - affix.size);
}

static Value find(const Call *call) {
    Vm *vm = call->vm;
    Value part, needle = value_as_string(vm, call->args[0]);
    if (!searched_part(call, &part)) return value_int(-1);
    size_t at =
        call->variant == SIDE_LEFT ? string_find(vm, part, needle, 0) : string_find_last(vm, part, needle);
    if (at == STR_NOT_FOUND) return value_int(-1);
    return value_int(
        (int64_t)string_length(vm, string_slice(call->self, 0, part.text + at - call->self.text)));
}

static Value find_or_fail(const Call *call) {
    Value index = find(call);
    if (index.integer < 0) vm_fail(call->vm, "the substring is not there");
    return index;
}

static Value count(const Call *call) {
    Vm *vm = call->vm;
    Value part, needle = value_as_string(vm, call->args[0]);
    if (!searched_part(call, &part)) return value_int(0);
    if (needle.size == 0) return value_int((int64_t)string_length(vm, part) + 1);
    int64_t found = 0;
    for (size_t at = 0; (at = string_find(vm, part, needle, at)) != STR_NOT_FOUND; at += needle.size) found++;
    return value_int(found);
}

static Value has_case(const Call *call) {
    return value_bool(string_has_case(call->vm, call->self, (Case)call->variant));
}

enum { CLASS_SPACE, CLASS_DIGIT, CLASS_LETTER, CLASS_ALPHANUMERIC };

static Value is_all(const Call *call) {
    static bool (*const classes[])(int32_t) = {char_is_space, char_is_digit, char_is_letter,
                                               char_is_alphanumeric};
    Str s = text_of(call->self);
    for (size_t at = 0; at < s.size; vm_charge(call->vm, 1))
        if (!classes[call->variant](char_next(s, &at))) return value_bool(false);
    return value_bool(s.size > 0);
}

static Value is_ascii(const Call *call) {
    return value_bool(string_length(call->vm, call->self) == call->self.size);
}

const Builtin string_methods[] = {
    {"strip", builtin_strip, "| _", SIDE_BOTH},
    {"lstrip", builtin_strip, "| _", SIDE_LEFT},
    {"rstrip", builtin_strip, "| _", SIDE_RIGHT},
    {"split", split, "| sep maxsplit", SIDE_LEFT},
    {"rsplit", split, "| sep maxsplit", SIDE_RIGHT},
    {"splitlines", splitlines, "| keepends"},
    {"partition", partition, "_", SIDE_LEFT},
    {"rpartition", partition, "_", SIDE_RIGHT},
    {"startswith", starts_or_ends, "_ | _ _", SIDE_LEFT},
    {"endswith", starts_or_ends, "_ | _ _", SIDE_RIGHT},
    {"removeprefix", remove_affix, "_", SIDE_LEFT},
    {"removesuffix", remove_affix, "_", SIDE_RIGHT},
    {"find", find, "_ | _ _", SIDE_LEFT},
    {"rfind", find, "_ | _ _", SIDE_RIGHT},
    {"index", find_or_fail, "_ | _ _", SIDE_LEFT},
    {"rindex", find_or_fail, "_ | _ _", SIDE_RIGHT},
    {"count", count, "_ | _ _"},
    {"replace", replace, "_ _ | _"},
    {"join", join, "_"},
    {"format", format, "*"},
    {"lower", builtin_change_case, "", CASING_LOWER},
    {"upper", builtin_change_case, "", CASING_UPPER},
    {"capitalize", builtin_change_case, "", CASING_CAPITALIZE},
    {"title", builtin_change_case, "", CASING_TITLE},
    {"center", builtin_pad, "_ | _", SIDE_BOTH},
    {"ljust", builtin_pad, "_ | _", SIDE_RIGHT},
    {"rjust", builtin_pad, "_ | _", SIDE_LEFT},
    {"zfill", zfill, "_"},
    {"islower", has_case, "", CASE_LOWER},
    {"isupper", has_case, "", CASE_UPPER},
    {"isspace", is_all, "", CLASS_SPACE},
    {"isdigit", is_all, "", CLASS_DIGIT},
    {"isalpha", is_all, "", CLASS_LETTER},
    {"isalnum", is_all, "", CLASS_ALPHANUMERIC},
    {"isascii", is_ascii, ""},
    {0},
};
