/* The grammar of a whole reply: free reasoning, then an answer or calls as the request demands. What it
 * allows, the reply parser reads as it is meant. */
#pragma once

#include "decode/grammar/grammar.h"
#include "text/reply/reply.h"
#include "text/tokenizer/tokenizer.h"

/* The same values as weir_output and weir_tool_choice. */
typedef enum Output { OUTPUT_TEXT, OUTPUT_JSON, OUTPUT_SCHEMA, OUTPUT_REGEX } Output;
typedef enum ToolChoice { TOOLS_AUTO, TOOLS_NONE, TOOLS_REQUIRED } ToolChoice;

typedef struct Demands {
    Output output;
    Str constraint; /* the schema or the pattern */
    ToolChoice choice;
    Str tool_name;
    const Tool *tools;
    size_t tool_count;
    const CallFormat *calls;
    const ReasoningFormat *reasoning;
    ReplyStart start;
} Demands;

/* Whether they rule out any reply at all. */
bool demands_constrain(const Demands *demands);
/* A tool's schema is loosened where it cannot be enforced. The answer's is refused. */
Grammar *reply_grammar(const Demands *demands, const Tokenizer *tokenizer, Error *error);
