"""The SQL functions that are known only to compute a value: they do not write, lock, wait or reach outside.

One list serves every dialect. It leaves out a name that someone might well give to a function that acts.
"""

_AGGREGATES = """
any_value approx_count_distinct approx_percentile approx_quantile approx_quantiles approx_top_count arg_max arg_min
argmax argmin array_agg array_concat_agg avg bit_and bit_or bit_xor bool_and bool_or corr count count_big count_if
countif covar_pop covar_samp every first group_concat grouping grouping_id histogram last list listagg logical_and
logical_or max max_by median min min_by mode percentile_cont percentile_disc quantile quantile_cont quantile_disc
regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy std stddev stddev_pop
stddev_samp stdev stdevp string_agg sum total var var_pop var_samp variance varp
cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank ratio_to_report row_number
"""
_CHOICES_AND_CASTS = """
cast choose coalesce convert decode greatest if iff ifnull iif isdate isnull isnumeric least nullif nullifzero
num_nonnulls num_nulls nvl nvl2 parse pg_typeof safe_cast to_boolean to_char to_decimal to_double to_number to_varchar
try_cast try_convert try_parse try_to_date try_to_decimal try_to_number try_to_timestamp typeof zeroifnull
"""
_NUMBERS = """
abs acos acosh asin asinh atan atan2 atanh atn2 bit_count cbrt ceil ceiling conv cos cosh cot degrees div div0 exp
factorial floor gcd ieee_divide is_inf is_nan isfinite isnan lcm ln log log10 log2 mod pi pow power radians rand random
round safe_add safe_divide safe_multiply safe_subtract sign sin sinh sqrt square tan tanh trunc truncate width_bucket
"""
_TEXT = """
ascii bit_length btrim byte_length char char_length character_length charindex chr concat concat_ws contains
contains_substr crc32 datalength difference editdistance elt encode ends_with endswith farm_fingerprint field
find_in_set format from_base64 from_hex gen_random_uuid generate_uuid glob hash hashbytes hex initcap instr lcase left
len length levenshtein like locate lower lpad ltrim md5 mid nchar newid normalize octet_length overlay patindex position
printf quote quote_ident quote_literal quotename regexp_contains regexp_count regexp_extract regexp_extract_all
regexp_instr regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array regexp_split_to_table
regexp_substr repeat replace replicate reverse right rpad rtrim sha1 sha2 sha256 sha512 soundex space split split_part
split_to_table starts_with startswith str strcmp string_split string_to_array string_to_table strpos stuff substr
substring substring_index to_base64 to_hex translate trim ucase unaccent unhex unicode upper uuid uuid_string
"""
_TIMES = """
add_months adddate addtime age clock_timestamp convert_timezone convert_tz curdate current_date current_datetime
current_time current_timestamp curtime date date_add date_bin date_diff date_format date_from_parts date_part date_sub
date_trunc dateadd datediff datediff_big datefromparts datename datepart datetime datetime_add datetime_diff
datetime_sub datetime_trunc datetrunc day dayname dayofmonth dayofweek dayofyear eomonth epoch epoch_ms extract
format_date format_datetime format_timestamp from_days from_unixtime getdate getutcdate hour julianday justify_days
justify_hours justify_interval last_day localtime localtimestamp make_date make_interval make_time make_timestamp
make_timestamptz makedate minute month monthname months_between now parse_date parse_datetime parse_timestamp quarter
sec_to_time second statement_timestamp str_to_date strftime strptime subdate subtime sysdate sysdatetime sysutcdatetime
time time_bucket time_bucket_gapfill time_format time_to_sec timediff timestamp timestamp_add timestamp_diff
timestamp_micros timestamp_millis timestamp_seconds timestamp_sub timestamp_trunc timestampadd timestampdiff timezone
to_date to_days to_time to_timestamp to_timestamp_ltz to_timestamp_ntz to_timestamp_tz today transaction_timestamp
unix_date unix_millis unix_seconds unix_timestamp unixepoch utc_date utc_timestamp week weekday weekofyear year yearweek
"""
_COLLECTIONS = """
array array_append array_cat array_concat array_construct array_contains array_dims array_length array_lower
array_position array_positions array_prepend array_remove array_replace array_reverse array_size array_slice
array_to_string array_upper cardinality daterange flatten generate_array generate_date_array generate_series
generate_subscripts int4range int8range isempty list_aggregate list_contains list_distinct list_extract list_filter
list_sort list_transform list_value numrange offset ordinal range row safe_offset safe_ordinal struct struct_extract
struct_pack tsrange tstzrange unnest
array_to_json get_path isjson object_agg object_construct object_keys openjson parse_json row_to_json to_json
to_json_string to_jsonb to_variant try_parse_json
"""
_JSON = """
agg array array_elements array_elements_text array_length arrayagg build_array build_object contains contains_path each
each_text exists extract extract_array extract_path extract_path_text extract_scalar extract_string group_array
group_object insert keys length object object_agg object_keys objectagg overlaps patch path_exists path_match path_query
path_query_array path_query_first populate_record populate_recordset pretty query query_array quote remove replace
search set strip_nulls table to_record to_recordset tree type typeof unquote valid value value_array
"""
_SEARCH_AND_SPACE = """
bm25 freetext highlight match phraseto_tsquery plainto_tsquery setweight similarity snippet to_tsquery to_tsvector
ts_headline ts_rank ts_rank_cd websearch_to_tsquery word_similarity
binary_quantize cosine_distance hamming_distance inner_product jaccard_distance l1_distance l2_distance l2_norm
l2_normalize subvector vector_dims vector_norm
point st_area st_asgeojson st_astext st_buffer st_centroid st_contains st_covers st_distance st_distance_sphere
st_distancesphere st_dwithin st_geogpoint st_geomfromgeojson st_geomfromtext st_intersection st_intersects st_length
st_makeenvelope st_makepoint st_point st_setsrid st_transform st_union st_within st_x st_y
"""
_ABOUT_THE_DATABASE = """
col_description current_database current_schema current_user database db_name format_type obj_description object_id
object_name pg_database_size pg_indexes_size pg_relation_size pg_size_pretty pg_table_size pg_total_relation_size
pragma_foreign_key_list pragma_index_info pragma_index_list pragma_table_info pragma_table_list pragma_table_xinfo
schema_name sqlite_version version
"""
_SYNTAX = "all any columns cube exists rollup some table"  # The parser takes these for functions in some places.

_GROUPS = _AGGREGATES, _CHOICES_AND_CASTS, _NUMBERS, _TEXT, _TIMES, _COLLECTIONS, _SEARCH_AND_SPACE, _ABOUT_THE_DATABASE
_PURE = {name for group in (*_GROUPS, _SYNTAX) for name in group.split()}
_PURE |= {f"{kind}_{name}" for kind in ("json", "jsonb") for name in _JSON.split()}
# Any other qualifier is a schema of the user's, where a familiar name can do anything.
_BUILT_IN_PREFIX = {"": "pg_catalog.", "postgres": "pg_catalog.", "bigquery": "safe."}


def is_pure(name: str, dialect: str) -> bool:
    """`name` is in lower case, and qualified as it was written."""
    return name.removeprefix(_BUILT_IN_PREFIX.get(dialect, "")) in _PURE
