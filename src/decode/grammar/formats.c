#include "decode/grammar/formats.h"

#include "base/size.h"

// clang-format off
#define HEX "[0-9a-fA-F]"

/* RFC 3339, without leap seconds or the year 0, which many readers refuse. */
#define FOURS "(0[48]|[2468][048]|[13579][26])"
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define MONTH_DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_DAY "|(\\d\\d" FOURS "|" FOURS "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define COUNT "\\d{1,9}"
#define HOURS "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define DAYS "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," #most "})?"
#define IPV6 "(" GROUP "(:" GROUP "){7}|::" GROUPS(6) "|" GROUP "::" GROUPS(5) "|(" GROUP ":){2}:" GROUPS(4) \
    "|(" GROUP ":){3}:" GROUPS(3) "|(" GROUP ":){4}:" GROUPS(2) "|(" GROUP ":){5}:" GROUPS(1)                \
    "|(" GROUP ":){6}:(" GROUP ")?|(" GROUP ":){7}:|::(ffff:)?" IPV4 ")"

#define ALNUM "[a-zA-Z0-9]"
#define LABEL ALNUM "([a-zA-Z0-9-]{0,61}" ALNUM ")?"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"

/* RFC 3986, without IP literals. */
#define URI_CHAR(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SEGMENTS "(/" URI_CHAR(":@/") "*)?"
#define AUTHORITY "//(" URI_CHAR(":") "+@)?" URI_CHAR("") "*(:\\d{1,5})?" SEGMENTS
#define ENDING "(\\?" URI_CHAR(":@/?") "*)?(#" URI_CHAR(":@/?") "*)?"
#define URI "[a-zA-Z][a-zA-Z0-9+.-]*:(" AUTHORITY "|/?" URI_CHAR(":@") "+" SEGMENTS ")" ENDING
#define RELATIVE "(" AUTHORITY "|/(" URI_CHAR(":@") "+" SEGMENTS ")?|" URI_CHAR("@") "+" SEGMENTS ")?" ENDING

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration", "P(" DAYS "(" HOURS ")?|" HOURS "|" COUNT "W)"},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
    {"uuid4", HEX "{8}-" HEX "{4}-4" HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}"},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"hostname", LABEL "(\\." LABEL ")*"},
    {"email", ATOM "(\\." ATOM ")*@(" ALNUM "+(-+" ALNUM "+)*\\.)+[a-zA-Z]{2,}"},
    {"uri", URI},
    {"uri-reference", URI "|" RELATIVE},
    {"json-pointer", "(/([^~/]|~[01])*)*"},
};
// clang-format on

const char *format_pattern(Str name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (str_is(name, formats[i].name)) return formats[i].pattern;
    return NULL;
}
