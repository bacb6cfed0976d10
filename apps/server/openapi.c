/* The table of routes as an OpenAPI 3.1 document. */
#include <ctype.h>

#include "server/service.h"

/* The text up to one of `ends`. It moves past that too. */
static Str take_word(const char **at, const char *ends) {
    Str word = {*at, strcspn(*at, ends)};
    *at += word.size + ((*at)[word.size] != 0);
    return word;
}

static void write_body(Buffer *out, const char *members) {
    Buffer required = {0};
    wire(&required, "[");
    wire(out, ",'requestBody':{'required':true,'content':{'application/json':{'schema':{'type':'object',"
              "'properties':{");
    for (const char *at = members; *at; at += strspn(at, " ")) {
        Str name = take_word(&at, ":");
        wire_comma(out);
        wire(out, "%.*s:{'type':[", WIRE_STR(name));
        do {
            Str type = take_word(&at, "|! ");
            wire_comma(out);
            json_write_string(out, type);
        } while (at[-1] == '|');
        wire(out, "]}");
        if (at[-1] != '!') continue;
        wire_comma(&required);
        json_write_string(&required, name);
    }
    wire(out, "},'required':");
    buffer_add(out, buffer_str(&required));
    wire(out, "]}}}}");
    out->failed |= required.failed;
    buffer_free(&required);
}

static void write_route(Buffer *out, const Route *route) {
    wire_comma(out);
    wire(out, "%s:{'", route->path);
    for (const char *c = route->method; *c; c++) buffer_add_byte(out, (char)tolower(*c));
    wire(out, "':{'summary':%s", route->summary);
    if (route->open) wire(out, ",'security':[]");
    const char *brace = strchr(route->path, '{');
    if (brace)
        wire(out, ",'parameters':[{'name':%.*s,'in':'path','required':true,'schema':{'type':'string'}}]",
             (int)strcspn(brace + 1, "}"), brace + 1);
    if (route->members) write_body(out, route->members);
    const char *type = route->type ? route->type : "application/json";
    wire(out, ",'responses':{'200':{'description':'The answer','content':{%.*s:{}", (int)strcspn(type, ";"),
         type);
    if (route->protocol && route->protocol->stream_type) wire(out, ",%s:{}", route->protocol->stream_type);
    wire(out, "}},'default':{'description':%s,'content':{'application/json':{}}}}}}",
         "A refusal, in the protocol's own shape");
}

void openapi_answer(Query *query) {
    Buffer *out = &query->out;
    wire(out,
         "{'openapi':'3.1.0','info':{'title':'Weir','version':%s},'components':{'securitySchemes':{"
         "'bearer':{'type':'http','scheme':'bearer'},'key':{'type':'apiKey','in':'header','name':'x-api-key'}"
         "}}",
         weir_version());
    if (query->service->config->api_key) wire(out, ",'security':[{'bearer':[]},{'key':[]}]");
    wire(out, ",'paths':{");
    for (size_t i = 0; i < route_count; i++) write_route(out, &routes[i]);
    wire(out, "}}");
}
