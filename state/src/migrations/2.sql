-- An observation's hosts, which are most of its bytes. One that format 1 stored still holds its own.
CREATE TABLE observed_hosts (
    cluster TEXT NOT NULL,
    host TEXT NOT NULL,
    machine TEXT NOT NULL,
    PRIMARY KEY (cluster, host)
) STRICT;
