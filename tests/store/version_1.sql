-- A store of schema version 1, which every later release must open. It is valid on both databases.
CREATE TABLE lockset_meta (version BIGINT NOT NULL, id BIGINT NOT NULL, counter BIGINT NOT NULL);
CREATE TABLE lockset_sessions (id BIGINT PRIMARY KEY, expires_at BIGINT NOT NULL, revoked BIGINT NOT NULL);
CREATE TABLE lockset_holds (
    tenant TEXT NOT NULL, name TEXT NOT NULL, token BIGINT NOT NULL,
    session BIGINT NOT NULL, request BIGINT NOT NULL, granted_at BIGINT NOT NULL,
    revoked BIGINT NOT NULL, expires_at BIGINT, owner TEXT NOT NULL, node TEXT,
    PRIMARY KEY (tenant, name));
CREATE INDEX lockset_holds_expiry ON lockset_holds (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX lockset_holds_token ON lockset_holds (token) WHERE expires_at IS NOT NULL;
CREATE TABLE lockset_waits (
    tenant TEXT NOT NULL, name TEXT NOT NULL, ticket BIGINT NOT NULL,
    session BIGINT NOT NULL, request BIGINT NOT NULL, since BIGINT NOT NULL, owner TEXT NOT NULL,
    PRIMARY KEY (tenant, name, ticket));
CREATE TABLE lockset_catalogues (tenant TEXT NOT NULL PRIMARY KEY, revision BIGINT NOT NULL, levels TEXT NOT NULL);
CREATE TABLE lockset_types (
    tenant TEXT NOT NULL, id TEXT NOT NULL, description TEXT NOT NULL, wait_ms BIGINT,
    level TEXT NOT NULL, built_in BIGINT NOT NULL, deleted BIGINT NOT NULL,
    PRIMARY KEY (tenant, id));

INSERT INTO lockset_meta VALUES (1, 12345, 900);
INSERT INTO lockset_sessions VALUES (800, 1700000030000, 0);
INSERT INTO lockset_holds VALUES
    ('default', 'accounts/7', 700, 600, 1, 1700000000000, 0, 9000000000000, 'ann', NULL),
    ('default', 'of-a-node', 701, 600, 2, 1700000000000, 0, 9000000000000, 'ann', 'one'),
    ('default', 'of-the-dead', 801, 800, 1, 1700000000000, 0, NULL, 'bob', NULL);
INSERT INTO lockset_waits VALUES ('default', 'of-the-dead', 802, 800, 2, 1700000000000, 'bob');
INSERT INTO lockset_catalogues VALUES ('default', 3, 'company/site');
INSERT INTO lockset_types VALUES ('default', 'slot', 'A slot', 5000, 'site', 1, 0);
