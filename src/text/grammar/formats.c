/* formats.c - the values of "format" that are enforced, each as a pattern for its usual spellings.
 */
#include <string.h>

#include "text/grammar/pattern.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
#define FULL_DATE                                                                          \
    "(" YEAR                                                                               \
    "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)" \
    "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define FULL_TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[-+]" CLOCK ")"
#define HOURS "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DAYS "(\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)"

#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX_GROUP HEX "{1,4}"
/* An IPv6 address with `before` groups ahead of its "::", and up to `more` + 1 after it. */
#define GAP(before, more) \
    "|(" HEX_GROUP ":){" #before "}:(" HEX_GROUP "(:" HEX_GROUP "){0," #more "})?"
#define IPV6                                                                                  \
    "((" HEX_GROUP ":){7}(" HEX_GROUP "|:)|::(" HEX_GROUP "(:" HEX_GROUP "){0,6})?" GAP(1, 5) \
        GAP(2, 4) GAP(3, 3) GAP(4, 2) GAP(5, 1) GAP(6, 0) ")"

#define LABEL "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*"
#define HOST_LABEL "[A-Za-z0-9]([-A-Za-z0-9]{0,61}[A-Za-z0-9])?"
#define URI_CHAR(more) "([-\\w.~!$&'()*+,;=" more "]|%" HEX "{2})"
#define AUTHORITY "(" URI_CHAR(":") "*@)?(" URI_CHAR("") "*|\\[" IPV6 "\\])(:\\d+)?"
#define PATH "(/" URI_CHAR(":@/") "*)?"
#define URI                                      \
    "[A-Za-z][-+.A-Za-z0-9]*:(//" AUTHORITY PATH \
    "|/?(" URI_CHAR(":@") "+" PATH ")?)(\\?" URI_CHAR(":@/?") "*)?(#" URI_CHAR(":@/?") "*)?"

const string_format *format_by_name(const char *name)
{
    static const string_format formats[] = {
        {"date", "^" FULL_DATE "$", UNBOUNDED},
        {"time", "^" FULL_TIME "$", UNBOUNDED},
        {"date-time", "^" FULL_DATE "T" FULL_TIME "$", UNBOUNDED},
        {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|\\d+W)$", UNBOUNDED},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", UNBOUNDED},
        {"ipv4", "^" OCTET "(\\." OCTET "){3}$", UNBOUNDED},
        {"ipv6", "^" IPV6 "$", UNBOUNDED},
        {"hostname", "^" HOST_LABEL "(\\." HOST_LABEL ")*$", 253},
        {"email", "^[-+'\\w]+(\\.[-+'\\w]+)*@" LABEL "(\\." LABEL ")+$", UNBOUNDED},
        {"uri", "^" URI "$", UNBOUNDED},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (!strcmp(name, formats[i].name))
            return &formats[i];
    return NULL;
}
