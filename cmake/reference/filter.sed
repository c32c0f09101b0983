# What Doxygen reads in place of a header.

# The comment that opens a header describes the file.
1s|^#pragma once$|/// \\file|
2,/^$|^[^/]/s|^//( \|$)|/// |

# A page of the manual becomes a link.
\|///|s|docs/[a-z0-9/-]+\.md|<a href="../&">&</a>|g

/operator==.* = default;/d
