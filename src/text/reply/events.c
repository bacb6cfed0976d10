#include "text/reply/events.h"

/* Its text follows it, and then a NUL. */
typedef struct Record {
    EventKind kind;
    size_t size;
} Record;

void events_add(Events *events, EventKind kind, Str text) {
    Buffer *records = &events->records;
    if (text.size == 0) return;
    Record record = {EVENT_NONE};
    if (events_waiting(events)) {
        memcpy(&record, records->data + events->last, sizeof record);
    } else {
        buffer_truncate(records, 0);
        events->first = 0;
    }
    bool joins = record.kind == kind && kind != EVENT_CALL;
    char *room = buffer_extend(records, text.size + (joins ? 0 : sizeof record + 1));
    if (!room) return;
    if (!joins) events->last = (size_t)(room - records->data);
    record = (Record){kind, text.size + (joins ? record.size : 0)};
    memcpy(records->data + events->last, &record, sizeof record);
    memcpy(records->data + records->size - 1 - text.size, text.data, text.size);
    records->data[records->size - 1] = 0;
}

EventKind events_take(Events *events, Str *text) {
    *text = STR("");
    if (!events_waiting(events)) return EVENT_NONE;
    Record record;
    memcpy(&record, events->records.data + events->first, sizeof record);
    *text = (Str){events->records.data + events->first + sizeof record, record.size};
    events->first += sizeof record + record.size + 1;
    return record.kind;
}
