#pragma once

/* The version of link.proto. A server rejects an agent whose version differs. */
constexpr int LINK_PROTOCOL = 1;
