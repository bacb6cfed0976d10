#include "protocol/openai.h"

#include "base/size.h"
#include "protocol/reading.h"

void openai_read_settings(Request *r, const Field *body) {
    /* Other servers' ways to constrain a reply, which must not be dropped in silence. */
    static const char *const constraints[] = {"grammar",           "json_schema",   "guided_json",
                                              "guided_regex",      "guided_choice", "guided_grammar",
                                              "structured_outputs"};
    Field format = field_object(body, "response_format"), stream = field_object(body, "stream_options");
    r->stream = field_flag(body, "stream", false);
    r->stream_usage = field_flag(&stream, "include_usage", false);
    r->samples = field_integer(body, "n", 1, REQUEST_MAX_CHOICES, 1);
    read_max_tokens(r, body, "max_tokens");
    read_max_tokens(r, body, "max_completion_tokens");
    read_sampling(r, body);
    read_output_format(r, &format);
    field_unsupported(body, "min_tokens", "use ignore_eos");
    field_unsupported(body, "stop_token_ids", "use stop");
    for (size_t i = 0; i < COUNT_OF(constraints); i++)
        field_unsupported(body, constraints[i], "use response_format");
}

void openai_write_head(Reply *reply, const char *id_prefix, const char *object) {
    buffer_printf(&reply->out, "%s{\"id\":\"%s%s\"", reply->request->stream ? "data: " : "", id_prefix,
                  reply->id);
    wire(&reply->out, ",'object':%s,'created':%" PRIu64 ",'model':%.*s,'choices':[", object,
         (uint64_t)reply->created, WIRE_STR(reply->model_name));
}

void openai_write_tail(Reply *reply) {
    const Usage *u = &reply->usage;
    wire(&reply->out,
         "],'usage':{'prompt_tokens':%u,'completion_tokens':%u,'total_tokens':%u,"
         "'prompt_tokens_details':{'cached_tokens':%u},'completion_tokens_details':{'reasoning_tokens':%u}}}",
         u->prompt, u->generated, u->prompt + u->generated, u->cached, u->reasoning);
}

void openai_end(Reply *reply, const char *id_prefix, const char *object) {
    if (reply->request->stream_usage) {
        openai_write_head(reply, id_prefix, object);
        openai_write_tail(reply);
        wire(&reply->out, "\n\n");
    }
    wire(&reply->out, "data: [DONE]\n\n");
}

const char *openai_finish_reason(const Choice *choice) {
    return choice->ending == ENDING_CALLS ? "tool_calls" : ending_is_cut(choice->ending) ? "length" : "stop";
}

void openai_beat(Reply *reply) {
    wire(&reply->out, ": working\n\n");
}

void openai_refuse(Buffer *out, const Failure *failure) {
    wire(out, "{'error':{'message':%s,'type':%s", failure->message,
         failure->status < STATUS_SERVER_ERROR ? "invalid_request_error" : "server_error");
    wire_optional(out, "param", failure->field[0] ? failure->field : NULL);
    wire_optional(out, "code", failure->code);
    wire(out, "}}");
}

void openai_abort(Reply *reply, const Failure *failure) {
    wire(&reply->out, "data: ");
    openai_refuse(&reply->out, failure);
    wire(&reply->out, "\n\n");
}
