-- Stand-ins for whatever reads the clock or draws random numbers. Before each statement the
-- relay sets retryproof.ambient to "transaction's start,present time,process id,seed".
CREATE SCHEMA retryproof;
GRANT USAGE ON SCHEMA retryproof TO PUBLIC;
CREATE TABLE retryproof.effects (id text);
GRANT ALL ON retryproof.effects TO PUBLIC;

CREATE FUNCTION retryproof.ambient(int) RETURNS text STABLE LANGUAGE sql AS $$
    SELECT split_part(
        coalesce(nullif(current_setting('retryproof.ambient', true), ''), '{epoch},{epoch},1,'),
        ',', $1) $$;

CREATE FUNCTION retryproof.now() RETURNS timestamptz STABLE LANGUAGE sql AS
    $$ SELECT to_timestamp(retryproof.ambient(1)::float8) $$;
CREATE FUNCTION retryproof.transaction_timestamp() RETURNS timestamptz STABLE LANGUAGE sql AS
    $$ SELECT retryproof.now() $$;
CREATE FUNCTION retryproof."current_timestamp"(int = 6) RETURNS timestamptz STABLE LANGUAGE sql AS
    $$ SELECT pg_catalog."timestamptz"(retryproof.now(), $1) $$;
CREATE FUNCTION retryproof."localtimestamp"(int = 6) RETURNS timestamp STABLE LANGUAGE sql AS
    $$ SELECT retryproof."current_timestamp"($1)::timestamp $$;
CREATE FUNCTION retryproof."current_time"(int = 6) RETURNS timetz STABLE LANGUAGE sql AS
    $$ SELECT retryproof."current_timestamp"($1)::timetz $$;
CREATE FUNCTION retryproof."localtime"(int = 6) RETURNS time STABLE LANGUAGE sql AS
    $$ SELECT retryproof."current_timestamp"($1)::time $$;
CREATE FUNCTION retryproof."current_date"() RETURNS date STABLE LANGUAGE sql AS
    $$ SELECT retryproof.now()::date $$;

CREATE FUNCTION retryproof.statement_timestamp() RETURNS timestamptz STABLE LANGUAGE sql AS
    $$ SELECT to_timestamp(retryproof.ambient(2)::float8) $$;
CREATE FUNCTION retryproof.clock_timestamp() RETURNS timestamptz STABLE LANGUAGE sql AS
    $$ SELECT retryproof.statement_timestamp() $$;
CREATE FUNCTION retryproof.timeofday() RETURNS text STABLE LANGUAGE sql AS
    $$ SELECT to_char(retryproof.statement_timestamp(), 'Dy Mon DD HH24:MI:SS.US YYYY TZ') $$;
CREATE FUNCTION retryproof.pg_sleep(float8) RETURNS void LANGUAGE sql AS
    $$ SELECT pg_catalog.pg_sleep(0) $$;

CREATE FUNCTION retryproof.pg_backend_pid() RETURNS int STABLE LANGUAGE sql AS
    $$ SELECT retryproof.ambient(3)::int $$;

-- Each draw replaces the seed, so the next differs.
CREATE FUNCTION retryproof.draw() RETURNS text LANGUAGE sql AS $$
    SELECT md5(set_config('retryproof.ambient', concat_ws(',',
        retryproof.ambient(1), retryproof.ambient(2), retryproof.ambient(3),
        md5(retryproof.ambient(4))), false)) $$;
CREATE FUNCTION retryproof.random() RETURNS float8 LANGUAGE sql AS
    $$ SELECT ('x' || left(retryproof.draw(), 13))::bit(52)::int8 / 2::float8 ^ 52 $$;
CREATE FUNCTION retryproof.gen_random_uuid() RETURNS uuid LANGUAGE sql AS
    $$ SELECT overlay(overlay(retryproof.draw() PLACING '4' FROM 13) PLACING '8' FROM 17)::uuid $$;
CREATE FUNCTION retryproof.uuid_generate_v4() RETURNS uuid LANGUAGE sql AS
    $$ SELECT retryproof.gen_random_uuid() $$;
CREATE FUNCTION retryproof.uuidv4() RETURNS uuid LANGUAGE sql AS
    $$ SELECT retryproof.gen_random_uuid() $$;
