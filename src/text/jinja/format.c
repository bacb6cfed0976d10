/* Python's two ways to format a string, which share their conversions and padding. */
#include <inttypes.h>
#include <math.h>

#include "text/jinja/marked_string.h"

enum { MAX_WIDTH = 1 << 20 };

typedef struct Spec {
    Value fill;
    char align;     /* one of < > ^ =, or 0 for the type's own */
    char sign;      /* + or a space, to show before a positive number */
    char separator; /* between thousands */
    char type;
    int width, precision; /* negative if there is none */
} Spec;

typedef struct Reader {
    Vm *vm;
    Value pattern;
    size_t at;
} Reader;

/* Takes the next character if it is one of `choices`, or else returns 0. */
static char take(Reader *reader, const char *choices) {
    if (reader->at == reader->pattern.size) return 0;
    char c = reader->pattern.text[reader->at];
    if (!c || !strchr(choices, c)) return 0;
    reader->at++;
    return c;
}

/* Takes everything before the first of `stops`. */
static Value take_until(Reader *reader, const char *stops) {
    size_t begin = reader->at;
    while (reader->at < reader->pattern.size) {
        if (take(reader, stops)) {
            reader->at--;
            break;
        }
        reader->at++;
    }
    vm_charge(reader->vm, 1 + (reader->at - begin) / 4);
    return string_slice(reader->pattern, begin, reader->at);
}

static int take_number(Reader *reader) {
    int number = -1;
    for (char digit; (digit = take(reader, "0123456789"));) {
        vm_charge(reader->vm, 1);
        number = MAX(number, 0) * 10 + (digit - '0');
        if (number > MAX_WIDTH) vm_fail(reader->vm, "a number in a format is too large");
    }
    return number;
}

static _Noreturn void fail_pattern(const Reader *reader) {
    vm_fail(reader->vm, "the format '%.*s' is invalid or not supported", STR_ARG(text_of(reader->pattern)));
}

static bool is_one_of(char c, const char *choices) {
    return c && strchr(choices, c);
}

/* Like %g, except that a whole number spends one of its digits on ".0", or else takes an exponent. */
static Value significant_digits(Vm *vm, double real, int digits) {
    Value out = EMPTY;
    string_printf(vm, &out, false, "%.*g", digits, real);
    if (!isfinite(real) || memchr(out.text, '.', out.size) || memchr(out.text, 'e', out.size)) return out;
    if (out.size < (size_t)digits) return value_calculate(vm, OPERATOR_ADD, out, LITERAL(".0"));
    Value scientific = string_slice(out, 0, 1);
    Value fraction = string_strip(vm, string_slice(out, 1, out.size), LITERAL("0"), SIDE_RIGHT);
    string_printf(vm, &scientific, false, "%s%.*s", fraction.size ? "." : "", STR_ARG(text_of(fraction)));
    string_printf(vm, &scientific, false, "e+%02u", out.size - 1);
    return scientific;
}

/* The digits of a number, without its sign. */
static Value magnitude(Vm *vm, Value number, const Spec *spec) {
    Value out = EMPTY;
    int precision = spec->precision < 0 ? 6 : spec->precision;
    if (is_one_of(spec->type, "dxXo")) {
        int64_t integer = value_as_int(vm, number);
        uint64_t size = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
        string_printf(vm, &out, false,
                      spec->type == 'x'   ? "%.*" PRIx64
                      : spec->type == 'X' ? "%.*" PRIX64
                      : spec->type == 'o' ? "%.*" PRIo64
                                          : "%.*" PRIu64,
                      MAX(spec->precision, 1), size);
        return out;
    }
    double real = fabs(value_as_real(vm, number));
    if (!spec->type)
        return spec->precision < 0 ? value_repr(vm, value_float(real))
                                   : significant_digits(vm, real, MAX(precision, 1));
    char type = (char)(spec->type | 0x20);
    string_printf(vm, &out, false,
                  type == 'e'   ? "%.*e"
                  : type == 'g' ? "%.*g"
                  : type == 'f' ? "%.*f"
                                : "%.*f%%",
                  precision, type == '%' ? 100 * real : real);
    return type == spec->type ? out : string_change_case(vm, out, CASING_UPPER);
}

static Value group_thousands(Vm *vm, Value digits, char separator) {
    size_t whole = 0;
    while (whole < digits.size && char_digit_value(digits.text[whole]) < 10) whole++;
    Value out = EMPTY;
    for (size_t i = 0; i < digits.size; i++) {
        if (i > 0 && i < whole && (whole - i) % 3 == 0) string_add(vm, &out, (Str){&separator, 1}, false);
        string_append(vm, &out, string_slice(digits, i, i + 1));
    }
    return out;
}

/* Appends a string if the type is 's', or else a number. Markup escapes what goes into it. */
static void add_field(Vm *vm, Value *out, Value value, const Spec *spec) {
    Value sign = EMPTY, body = value, field = EMPTY;
    if (spec->type != 's') {
        body = magnitude(vm, value, spec);
        if (spec->separator) body = group_thousands(vm, body, spec->separator);
        double real = value_as_real(vm, value);
        bool negative = signbit(real) && !isnan(real);
        if (negative || spec->sign) string_add(vm, &sign, (Str){negative ? "-" : &spec->sign, 1}, false);
    } else if (spec->precision >= 0) {
        body = value_slice(vm, value, NONE, value_int(spec->precision), NONE);
    }
    int64_t gap = spec->width > 0 ? spec->width - (int64_t)(sign.size + string_length(vm, body)) : 0;
    int align = spec->align ? spec->align : spec->type == 's' ? '<' : '>';
    int64_t left = align == '<' ? 0 : align == '^' ? gap / 2 : gap;
    if (align == '=') string_append(vm, &field, sign);
    string_repeat(vm, &field, spec->fill, left);
    if (align != '=') string_append(vm, &field, sign);
    string_append(vm, &field, body);
    string_repeat(vm, &field, spec->fill, gap - left);
    string_append(vm, out, out->markup && !value.markup ? string_to_markup(vm, field) : field);
}

static Spec read_percent_spec(Reader *reader) {
    Spec spec = {.fill = LITERAL(" "), .align = '>'};
    bool zeros = false;
    for (char flag; (flag = take(reader, "-+ 0"));) {
        vm_charge(reader->vm, 1);
        zeros |= flag == '0';
        if (flag == '-') spec.align = '<';
        if (flag == '+' || (flag == ' ' && !spec.sign)) spec.sign = flag;
    }
    spec.width = take_number(reader);
    spec.precision = take(reader, ".") ? take_number(reader) : -2;
    if (spec.precision == -1) spec.precision = 0;
    spec.type = take(reader, "srdiuxXoeEfFgG");
    if (!spec.type) fail_pattern(reader);
    if (is_one_of(spec.type, "iu")) spec.type = 'd';
    if (zeros && spec.align == '>' && !is_one_of(spec.type, "sr")) {
        spec.fill = LITERAL("0");
        spec.align = '=';
    }
    return spec;
}

Value format_percent(Vm *vm, Value pattern, Value values) {
    Reader reader = {vm, pattern};
    Value out = string_slice(pattern, 0, 0);
    const Value *items = values.kind == KIND_TUPLE ? values.object->items : &values;
    size_t count = values.kind == KIND_TUPLE ? values.object->count : 1, used = 0;
    for (;;) {
        string_append(vm, &out, take_until(&reader, "%"));
        if (!take(&reader, "%")) break;
        if (take(&reader, "%")) {
            string_append(vm, &out, string_slice(pattern, reader.at - 1, reader.at));
            continue;
        }
        const Value *found = NULL;
        if (take(&reader, "(")) {
            Value key = take_until(&reader, ")");
            if (take(&reader, ")") && values.kind == KIND_DICT) found = dict_find(vm, values.object, key);
            used = count;
        } else if (used < count) {
            found = &items[used++];
        }
        if (!found) vm_fail(vm, "a format lacks one of its values");
        Value value = *found;
        Spec spec = read_percent_spec(&reader);
        if (is_one_of(spec.type, "sr")) {
            value = spec.type == 's' ? value_to_string(vm, value) : value_repr(vm, value);
            spec.type = 's';
        } else if (spec.type == 'd' && value.kind == KIND_FLOAT) {
            value = value_truncate(vm, value.real);
        }
        add_field(vm, &out, value, &spec);
    }
    /* Python takes anything that has items for a mapping, which need not be used. */
    bool has_items = values.kind == KIND_DICT || values.kind == KIND_LIST || values.kind == KIND_RANGE ||
                     values.kind == KIND_UNDEFINED;
    if (used < count && !has_items) vm_fail(vm, "a format has values left over");
    return out;
}

/* [[fill]align][sign][0][width][separator][.precision][type], checked against the value that it is for. */
static Spec read_brace_spec(Vm *vm, Value text, Value value) {
    Reader reader = {vm, text};
    Spec spec = {.fill = LITERAL(" ")};
    char_next(text_of(text), &reader.at);
    spec.align = take(&reader, "<>^=");
    bool has_fill = spec.align;
    if (has_fill) {
        spec.fill = string_slice(text, 0, reader.at - 1);
    } else {
        reader.at = 0;
        spec.align = take(&reader, "<>^=");
    }
    char sign = take(&reader, "+- ");
    if (sign != '-') spec.sign = sign;
    if (!has_fill && take(&reader, "0")) {
        spec.fill = LITERAL("0");
        if (!spec.align && is_number(value)) spec.align = '=';
    }
    spec.width = take_number(&reader);
    spec.separator = take(&reader, ",_");
    spec.precision = take(&reader, ".") ? take_number(&reader) : -2;
    spec.type = take(&reader, "sdxXoeEfFgG%");
    if (!spec.type && value.kind != KIND_FLOAT) spec.type = is_integer(value) ? 'd' : 's';

    bool valid = reader.at == text.size && spec.precision != -1;
    if (spec.type == 's')
        valid &= value.kind == KIND_STRING && !sign && !spec.separator && spec.align != '=';
    else if (is_one_of(spec.type, "dxXo"))
        valid &= spec.precision < 0;
    if (spec.separator) valid &= spec.align != '=' && !is_one_of(spec.type, "xXo");
    if (!valid) fail_pattern(&reader);
    return spec;
}

/* A name or an index in a field: digits make a number. */
static Value take_key(Reader *reader, const char *stops) {
    Value key = take_until(reader, stops);
    Reader digits = {reader->vm, key};
    int number = take_number(&digits);
    return number >= 0 && digits.at == key.size ? value_int(number) : key;
}

/* `next` counts the fields that name nothing, and is -1 once one has given its number. */
static Value take_field_value(Reader *reader, Arguments arguments, int *next) {
    Vm *vm = reader->vm;
    Value key = take_key(reader, ".[!:{}");
    if (key.kind == KIND_INT ? *next > 0 : key.size == 0 && *next < 0) fail_pattern(reader);
    if (key.kind == KIND_INT)
        *next = -1;
    else if (key.size == 0)
        key = value_int((*next)++);
    const Value *found = key.kind != KIND_INT                    ? dict_find(vm, arguments.keywords, key)
                         : (size_t)key.integer < arguments.count ? &arguments.positional[key.integer]
                                                                 : NULL;
    if (!found) vm_fail(vm, "a format lacks one of its values");
    Value value = *found;
    for (char step; (step = take(reader, ".["));) {
        value = step == '.' ? value_attribute(vm, value, take_until(reader, ".[!:{}"))
                            : value_item(vm, value, take_key(reader, "]"));
        if (step == '[' && !take(reader, "]")) fail_pattern(reader);
    }
    if (!take(reader, "!")) return value;
    char conversion = take(reader, "sr");
    if (!conversion) fail_pattern(reader);
    return conversion == 's' ? value_to_string(vm, value) : value_repr(vm, value);
}

Value format_braces(Vm *vm, Value pattern, Arguments arguments) {
    Reader reader = {vm, pattern};
    Value out = string_slice(pattern, 0, 0);
    for (int next = 0;;) {
        string_append(vm, &out, take_until(&reader, "{}"));
        char brace = take(&reader, "{}");
        if (!brace) return out;
        if (take(&reader, brace == '{' ? "{" : "}")) {
            string_append(vm, &out, string_slice(pattern, reader.at - 1, reader.at));
            continue;
        }
        if (brace == '}') fail_pattern(&reader);
        Value value = take_field_value(&reader, arguments, &next);
        Value options = take(&reader, ":") ? take_until(&reader, "{}") : EMPTY;
        if (!take(&reader, "}")) fail_pattern(&reader);
        Spec spec =
            options.size ? read_brace_spec(vm, options, value) : (Spec){EMPTY, .type = 's', .precision = -1};
        add_field(vm, &out, options.size ? value : value_to_string(vm, value), &spec);
    }
}
