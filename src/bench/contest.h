/* contest.h - whether one way of doing a thing is quicker than another, judged from noisy times. */
#pragma once
#include "base/common.h"

enum { CONTEST_ROUNDS = 4 };

typedef enum { HOLDER, CHALLENGER } contestant;

/* A zeroed contest has had no round. */
typedef struct {
    int rounds;
    double seconds[2][CONTEST_ROUNDS];
} contest;

/* Shares of the holder's mean time: what the challenger saves, and the wider of the two ranges. */
double contest_gain(const contest *c);
double contest_spread(const contest *c);

/* Every run of `who` is over 1% quicker than every run of the other. Once false it stays false, so
 * a contest may end early. Between equals it lasts through four rounds at most once in 70 times. */
bool contest_leads(const contest *c, contestant who);

/* `who` leads after all rounds, by more than the spread. */
bool contest_won_by(const contest *c, contestant who);
