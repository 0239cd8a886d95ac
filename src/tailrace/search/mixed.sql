-- How a value of a mixed field reads as text, as a number and in a sort. Each macro takes a value of any type.

CREATE MACRO mixed_text(v) AS to_json(v) ->> '$';

CREATE MACRO mixed_text_list(items) AS list_transform(items, lambda item: mixed_text(item));

-- JSON's grammar of a number, so "200" is one, and "007" and "nan" are not.
CREATE MACRO mixed_is_number(v) AS regexp_full_match(mixed_text(v), '-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?');

CREATE MACRO mixed_is_long_integer(v) AS regexp_full_match(mixed_text(v), '-?[1-9]\d{15,}');

CREATE MACRO mixed_double(v) AS TRY_CAST(mixed_text(v) AS DOUBLE);

CREATE MACRO mixed_checked(v, field) AS CASE
    WHEN NOT mixed_is_number(v) THEN error(
        field || ' has the value ' || left(to_json(v)::TEXT, 80) || ', which is not a number. '
        || 'Write TRY_CAST(' || field || ' AS DOUBLE) to leave such values out.'
    )
    ELSE to_json(v)
END;

CREATE MACRO mixed_number(v, field) AS CASE
    WHEN isinf(mixed_double(v)) AND mixed_is_number(v) OR mixed_is_long_integer(v) AND abs(mixed_double(v)) >= 2 ** 53
    THEN error(
        field || ' has the value ' || left(mixed_text(v), 80) || ', which is too large for exact arithmetic. '
        || 'Write ' || field || '::DECIMAL(38, 9) to keep its digits, or ' || field || '::DOUBLE to round it.'
    )
    ELSE mixed_double(mixed_checked(v, field))
END;

-- Numbers come first, by value. `exact` tells apart the integers that round to the same DOUBLE.
CREATE MACRO mixed_key(v) AS CASE
    WHEN mixed_is_number(v) THEN {
        is_text: false,
        rounded: mixed_double(v),
        exact: CASE
            WHEN mixed_is_long_integer(v) THEN mixed_text(v)::BIGNUM
            WHEN abs(mixed_double(v)) >= 1e15 AND isfinite(mixed_double(v)) THEN trunc(mixed_double(v))::BIGNUM
            ELSE 0::BIGNUM
        END,
        text: ''
    }
    WHEN mixed_text(v) IS NOT NULL THEN {is_text: true, rounded: 0::DOUBLE, exact: 0::BIGNUM, text: mixed_text(v)}
END;

CREATE MACRO mixed_nullif(v, other) AS CASE WHEN mixed_key(v) = mixed_key(other) THEN NULL ELSE v END;
