/* Tokens, and all control of white space: the - and + modifiers, trim_blocks and lstrip_blocks. */
#include "text/jinja/characters.h"
#include "text/jinja/parser.h"

static uint32_t current_line(Lexer *lexer) {
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->line += lexer->source.data[lexer->counted] == '\n';
    return lexer->line;
}

static _Noreturn void fail_here(Parser *parser, const char *cause) {
    parser_fail(parser, current_line(&parser->lexer), "%s", cause);
}

/* 0 past the end. */
static char byte_at(const Lexer *lexer, size_t at) {
    return (char)(at < lexer->source.size ? lexer->source.data[at] : 0);
}

static bool has_at(const Lexer *lexer, size_t at, Str word) {
    return at <= lexer->source.size && str_starts(str_slice(lexer->source, at, lexer->source.size), word);
}

static bool is_modifier(char c) {
    return c == '-' || c == '+';
}

/* If `closer` stands at `at`, with or without a modifier, the offset after it and what it trims. Or else 0.
 */
static size_t match_closer(const Lexer *lexer, size_t at, Str closer) {
    bool is_block = closer.data[0] != '}';
    char modifier = byte_at(lexer, at);
    if (modifier == '-' || (modifier == '+' && is_block)) at++;
    if (!has_at(lexer, at, closer)) return 0;
    at += closer.size;
    if (modifier == '-') return skip_spaces(lexer->source, at);
    return at + (is_block && modifier != '+' && byte_at(lexer, at) == '\n');
}

/* If the tag at `at` is {% word %}, the offset of its closer. Or else 0. */
static size_t match_bare_tag(const Lexer *lexer, size_t at, Str word) {
    if (!has_at(lexer, at, STR("{%"))) return 0;
    at = skip_spaces(lexer->source, at + 2 + is_modifier(byte_at(lexer, at + 2)));
    if (!has_at(lexer, at, word)) return 0;
    at = skip_spaces(lexer->source, at + word.size);
    return match_closer(lexer, at, STR("%}")) ? at : 0;
}

/* Takes the text before the tag at `tag`, less what that tag strips. */
static Str take_text(Lexer *lexer, size_t tag) {
    size_t begin = lexer->at;
    Str text = str_slice(lexer->source, begin, tag);
    lexer->at = tag;
    char modifier = byte_at(lexer, tag + 2);
    if (tag == lexer->source.size || modifier == '+') return text;
    size_t stripped = size_without_spaces(text);
    if (modifier == '-') return str_slice(text, 0, stripped);
    if (byte_at(lexer, tag + 1) == '{') return text;
    size_t line = tag;
    while (line > begin + stripped && byte_at(lexer, line - 1) != '\n') line--;
    return line == 0 || byte_at(lexer, line - 1) == '\n' ? str_slice(text, 0, line - begin) : text;
}

static size_t find_tag(const Lexer *lexer, size_t from) {
    for (size_t at = from; (at = str_find(lexer->source, STR("{"), at)) != STR_NOT_FOUND; at++) {
        char next = byte_at(lexer, at + 1);
        if (next == '{' || next == '%' || next == '#') return at;
    }
    return lexer->source.size;
}

static void skip_comment(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    size_t begin = lexer->at + 2 + is_modifier(byte_at(lexer, lexer->at + 2));
    size_t end = str_find(lexer->source, STR("#}"), begin);
    if (end == STR_NOT_FOUND) fail_here(parser, "a comment never ends");
    lexer->at = match_closer(lexer, end - (end > begin && is_modifier(byte_at(lexer, end - 1))), STR("#}"));
}

/* `closer` is where {% raw %} closes. Unlike other tags, it keeps a newline after it. */
static Str take_raw(Parser *parser, size_t closer) {
    Lexer *lexer = &parser->lexer;
    lexer->at = byte_at(lexer, closer) == '%' ? closer + 2 : match_closer(lexer, closer, STR("%}"));
    for (size_t tag = lexer->at; (tag = find_tag(lexer, tag)) < lexer->source.size; tag++) {
        size_t end = match_bare_tag(lexer, tag, STR("endraw"));
        if (!end) continue;
        Str text = take_text(lexer, tag);
        lexer->at = match_closer(lexer, end, STR("%}"));
        return text;
    }
    fail_here(parser, "a raw block never ends");
}

static Token scan_outside(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    for (;;) {
        Token token = {TOKEN_TEXT, current_line(lexer)};
        size_t tag = find_tag(lexer, lexer->at), raw = match_bare_tag(lexer, tag, STR("raw"));
        if (tag > lexer->at) {
            token.text = take_text(lexer, tag);
        } else if (tag == lexer->source.size) {
            return (Token){TOKEN_END, token.line};
        } else if (raw) {
            token.text = take_raw(parser, raw);
        } else if (byte_at(lexer, tag + 1) == '#') {
            skip_comment(parser);
        } else {
            lexer->closer = byte_at(lexer, tag + 1) == '{' ? STR("}}") : STR("%}");
            lexer->at = tag + 2 + is_modifier(byte_at(lexer, tag + 2));
            return (Token){TOKEN_SYMBOL, token.line, str_slice(lexer->source, tag, tag + 2)};
        }
        if (token.text.size > 0) return token;
    }
}

static int32_t take_code_point(Parser *parser, int base, int fewest, int most) {
    Lexer *lexer = &parser->lexer;
    int64_t code = 0;
    int count = 0;
    for (int digit; count < most && (digit = char_digit_value(byte_at(lexer, lexer->at))) < base; count++) {
        code = code * base + digit;
        lexer->at++;
    }
    if (count < fewest || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        fail_here(parser, "a string has an invalid escape");
    return (int32_t)code;
}

/* Reads what follows a backslash. The result is never longer than the escape. */
static Str take_escape(Parser *parser, char bytes[4]) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    Lexer *lexer = &parser->lexer;
    char c = byte_at(lexer, lexer->at);
    if (char_digit_value(c) < 8) return char_encode(take_code_point(parser, 8, 1, 3), bytes);
    if (c == 'N') fail_here(parser, "characters by name are not supported");
    const char *letter = c ? strchr(letters, c) : NULL;
    int digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (!letter && !digits && c != '\n') return STR("\\");
    lexer->at++;
    if (digits) return char_encode(take_code_point(parser, 16, digits, digits), bytes);
    return letter ? (Str){&meanings[letter - letters], 1} : STR("");
}

static Value take_string(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    char quote = byte_at(lexer, lexer->at++);
    size_t end = lexer->at, size = 0;
    while (end < lexer->source.size && byte_at(lexer, end) != quote)
        end += byte_at(lexer, end) == '\\' ? 2 : 1;
    if (end >= lexer->source.size) fail_here(parser, "a string never ends");
    char *text = parser_alloc(parser, end - lexer->at + 1, 1);
    while (lexer->at < end) {
        char bytes[4] = {byte_at(lexer, lexer->at++)};
        Str piece = bytes[0] == '\\' ? take_escape(parser, bytes) : (Str){bytes, 1};
        memcpy(text + size, piece.data, piece.size);
        size += piece.size;
    }
    lexer->at++;
    return value_string((Str){text, size});
}

/* The offset after the digits at `at`, which may have single underscores between them. */
static size_t skip_digits(const Lexer *lexer, size_t at, int base) {
    for (size_t next = at; char_digit_value(byte_at(lexer, next)) < base;
         next = at + (byte_at(lexer, at) == '_'))
        at = next + 1;
    return at;
}

/* The offset after the fraction and exponent at `at`. */
static size_t skip_float_tail(const Lexer *lexer, size_t at) {
    if (byte_at(lexer, at) == '.' && skip_digits(lexer, at + 1, 10) > at + 1)
        at = skip_digits(lexer, at + 1, 10);
    size_t exponent = at + 1 + is_modifier(byte_at(lexer, at + 1));
    bool has_exponent = (byte_at(lexer, at) | 0x20) == 'e' && skip_digits(lexer, exponent, 10) > exponent;
    return has_exponent ? skip_digits(lexer, exponent, 10) : at;
}

static Value take_float(Parser *parser, size_t end) {
    Lexer *lexer = &parser->lexer;
    char *digits = parser_alloc(parser, end - lexer->at + 1, 1);
    size_t size = 0;
    for (; lexer->at < end; lexer->at++)
        if (byte_at(lexer, lexer->at) != '_') digits[size++] = byte_at(lexer, lexer->at);
    double real;
    if (!parse_double((Str){digits, size}, &real)) fail_here(parser, "a number is out of range");
    return value_float(real);
}

static Value take_number(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    size_t end = skip_digits(lexer, lexer->at, 10), float_end = skip_float_tail(lexer, end);
    /* After a dot, digits are an index: rows.0.1 */
    if (float_end > end && byte_at(lexer, lexer->at - 1) != '.') return take_float(parser, float_end);
    int base = 10;
    if (byte_at(lexer, lexer->at) == '0') {
        int letter = byte_at(lexer, lexer->at + 1) | 0x20;
        base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 1;
        if (base > 1 && char_digit_value(byte_at(lexer, lexer->at + 2)) < base)
            lexer->at += 2;
        else
            base = 1; /* only zeros may follow a leading zero */
        end = skip_digits(lexer, lexer->at, base);
    }
    int64_t integer = 0;
    for (; lexer->at < end; lexer->at++) {
        char c = byte_at(lexer, lexer->at);
        if (c != '_' && (__builtin_mul_overflow(integer, base, &integer) ||
                         __builtin_add_overflow(integer, char_digit_value(c), &integer)))
            fail_here(parser, "an integer does not fit 64 bits");
    }
    return value_int(integer);
}

static void take_name(Lexer *lexer) {
    for (size_t next = lexer->at; next < lexer->source.size; lexer->at = next) {
        int32_t c = char_next(lexer->source, &next);
        if (c != '_' && !char_is_alphanumeric(c)) return;
    }
}

static void take_symbol(Parser *parser) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    Lexer *lexer = &parser->lexer;
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (has_at(lexer, lexer->at, str_from(pairs[i]))) {
            lexer->at += 2;
            return;
        }
    }
    char c = byte_at(lexer, lexer->at);
    if (!c || !strchr("+-*/%~<>=.,:|()[]{}", c)) fail_here(parser, "a tag has an unexpected character");
    lexer->brackets += (strchr("([{", c) != NULL) - (strchr(")]}", c) != NULL);
    lexer->at++;
}

static Token scan_inside(Parser *parser) {
    Lexer *lexer = &parser->lexer;
    size_t begin = lexer->at = skip_spaces(lexer->source, lexer->at);
    Token token = {TOKEN_END, current_line(lexer)};
    if (begin == lexer->source.size) return token;
    /* Inside brackets, }} closes two dicts. */
    size_t after = lexer->brackets > 0 ? 0 : match_closer(lexer, begin, lexer->closer);
    if (after) {
        token = (Token){TOKEN_SYMBOL, token.line, lexer->closer};
        lexer->closer = STR("");
        lexer->at = after;
        return token;
    }
    char c = byte_at(lexer, begin);
    if (c == '"' || c == '\'') {
        token.kind = TOKEN_STRING;
        token.value = take_string(parser);
    } else if (char_digit_value(c) < 10) {
        token.kind = TOKEN_NUMBER;
        token.value = take_number(parser);
    } else {
        take_name(lexer);
        token.kind = lexer->at > begin ? TOKEN_NAME : TOKEN_SYMBOL;
        if (token.kind == TOKEN_SYMBOL) take_symbol(parser);
    }
    token.text = str_slice(lexer->source, begin, lexer->at);
    return token;
}

Token lexer_advance(Parser *parser) {
    Token token = parser->token;
    parser->token = parser->following;
    parser->following = parser->lexer.closer.size ? scan_inside(parser) : scan_outside(parser);
    return token;
}

/* The copy has \n for every line ending, and loses the one that ends the source. */
void lexer_start(Parser *parser, Str source) {
    char *text = parser_alloc(parser, source.size + 1, 1);
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++) {
        char c = source.data[i];
        if (c == '\r' && i + 1 < source.size && source.data[i + 1] == '\n') continue;
        text[size++] = (char)(c == '\r' ? '\n' : c);
    }
    parser->lexer = (Lexer){.source = {text, size - (size > 0 && text[size - 1] == '\n')}, .line = 1};
    lexer_advance(parser);
    lexer_advance(parser);
}
