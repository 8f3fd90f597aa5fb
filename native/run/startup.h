// Programs that start together on an empty file would all see no table, and all create it. See startup.c.
#pragma once
#include "../extension/connection.h"

// Call this before a connection's first lock. It waits for the file's creator, or becomes that.
void startup_arrive(struct connection *connection);

// For a connection of the creator: this is the database's header, as it is being committed.
void startup_note_header(struct connection *connection, const unsigned char *header);

enum { HEADER_BYTES = 100 };
