/* The parts of a request that several protocols spell alike. Failures go to the request, as field.h says. */
#pragma once

#include "protocol/field.h"
#include "protocol/request.h"

/* request.c. The memory lasts as long as the request. */

void *request_alloc(Request *r, size_t count, size_t size);
Str request_keep(Request *r, Buffer *text); /* frees the buffer */
weir_text request_keep_json(Request *r, const Json *value);
/* Opens it on first use. NULL once anything has failed. */
weir_conversation *request_conversation(Request *r);
void read_model(Request *r, const Field *body, const char *key);

/* history.c: messages. Each turn_add goes to the open turn. */

void turn_begin(Request *r, weir_role role);
/* Begins a turn unless one of that role is open. */
void turn_continue(Request *r, weir_role role);
void turn_end(Request *r);
/* A string, a list of parts, or absent. */
void turn_add_content(Request *r, const Field *content);
void turn_add_part(Request *r, const Field *part);
void turn_add_reasoning(Request *r, Str text);
/* `arguments` is an object, or one in a string. */
void turn_add_call(Request *r, Str id, Str name, const Field *arguments);
/* Whether the conversation ends in an assistant's message that a reply could go on from. */
bool turn_is_unfinished(const Request *r);

weir_role read_role(const Field *message);
/* A message that is only `content`, if there is any. */
void read_lone_message(Request *r, weir_role role, const Field *content);
/* The `messages` of Chat Completions and Ollama. */
void read_chat_messages(Request *r, const Field *body);

/* media.c */

/* Returns whether a part of that type is media at all. */
bool turn_add_media(Request *r, const Field *part, Str type);
/* Ollama's list, `images`. */
void turn_add_images(Request *r, const Field *object);
/* For turn_end: the text before any media, and then adding the rest to the conversation's last message. */
Str turn_opening_text(const Turn *turn);
void turn_give_media(Request *r);

/* tools.c */

/* `tools`, `tool_choice` and `parallel_tool_calls`, in the spelling of any protocol. */
void read_tools(Request *r, const Field *body);
Str tool_flat_name(Request *r, Str space, Str name);
const Tool *tool_find(const Request *r, Str flat_name);

/* settings.c */

/* Temperature, the filters and penalties, `seed`, `stop`, `logit_bias` and `ignore_eos`. */
void read_sampling(Request *r, const Field *object);
void read_stops(Request *r, const Field *object, const char *key);
void read_max_tokens(Request *r, const Field *object, const char *key);
/* The flag `logprobs`, and `top_logprobs`. */
void read_logprobs(Request *r, const Field *body);
/* Sets the level, and returns whether it means thinking at all, or DEFAULT if it is absent. */
weir_thinking read_effort(Request *r, const Field *object, const char *key);
/* Anthropic's {"type", "budget_tokens"}, which other protocols have borrowed. */
void read_thinking(Request *r, const Field *thinking);
void request_thinking(Request *r, weir_thinking thinking); /* DEFAULT changes nothing */
/* `chat_template_kwargs`. Read it last: its enable_thinking overrides the protocol's own switch. */
void read_template_arguments(Request *r, const Field *body);
/* {"type": "text" | "json_object" | "json_schema" | "regex", ...} */
void read_output_format(Request *r, const Field *format);
void request_output(Request *r, const Field *field, weir_output output, weir_text constraint);
