/* Chooses how many tokens to draft, zero included, from how drafts have fared and what rows have cost. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A drafter grades each draft by how sure it is, from 0 up. */
enum { DRAFT_GRADES = 4 };
/* Kernels change with the number of rows, so costs are kept apart for 2, up to 4, up to 8, and more. */
enum { DRAFT_SIZES = 4 };

typedef struct DraftRecord {
    double right[DRAFT_GRADES], tried[DRAFT_GRADES]; /* tokens, fading */
    double plain_seconds;                            /* of a step of one row; 0 until one has run */
    double row_cost[DRAFT_SIZES];                    /* of each further row, as a share of that */
} DraftRecord;

DraftRecord draft_record_start(void);

/* `accepted` of `drafted` tokens were right. A guess that was not worth a row can be noted too. */
void draft_note_outcome(DraftRecord *record, uint32_t grade, uint32_t accepted, uint32_t drafted);
void draft_note_step(DraftRecord *record, uint32_t rows, double seconds);

/* The length, up to `most`, that should give the most tokens a second. */
uint32_t draft_best_length(const DraftRecord *record, uint32_t grade, uint32_t most);
