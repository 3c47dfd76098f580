"""The modules that a snippet may import, and the names that each one offers.

A name that this version of Python lacks is left out. worker/adapters.py replaces those that are unsafe as they are.
"""

import _ast

from codexmcp.core.helper_names import helper_file, is_helper
from codexmcp.sandbox.language.names import USE_A_TOOL, words

_AST_NODES = " ".join(name for name, value in vars(_ast).items() if isinstance(value, type) and name[0] != "_")

_OFFERED = {
    "abc": "ABC ABCMeta abstractmethod abstractproperty abstractclassmethod abstractstaticmethod",
    "array": "array ArrayType typecodes",
    "ast": f"""{_AST_NODES} parse literal_eval dump unparse walk iter_child_nodes iter_fields get_docstring
        get_source_segment NodeVisitor NodeTransformer copy_location fix_missing_locations increment_lineno""",
    "asyncio": """run gather sleep wait wait_for as_completed shield timeout timeout_at create_task ensure_future
        current_task all_tasks to_thread get_event_loop get_running_loop new_event_loop set_event_loop iscoroutine
        iscoroutinefunction isfuture Task TaskGroup Future Semaphore BoundedSemaphore Lock Event Condition Barrier
        Queue LifoQueue PriorityQueue QueueEmpty QueueFull CancelledError TimeoutError InvalidStateError
        QueueShutDown BrokenBarrierError FIRST_COMPLETED FIRST_EXCEPTION ALL_COMPLETED""",
    "base64": """b64encode b64decode urlsafe_b64encode urlsafe_b64decode standard_b64encode standard_b64decode b32encode
        b32decode b32hexencode b32hexdecode b16encode b16decode b85encode b85decode a85encode a85decode encodebytes
        decodebytes z85encode z85decode""",
    "binascii": "hexlify unhexlify a2b_hex b2a_hex a2b_base64 b2a_base64 a2b_qp b2a_qp crc32 Error",
    "bisect": "bisect bisect_left bisect_right insort insort_left insort_right",
    "bz2": "compress decompress open BZ2File BZ2Compressor BZ2Decompressor",
    "calendar": """Calendar TextCalendar HTMLCalendar IllegalMonthError IllegalWeekdayError Day Month calendar month
        monthcalendar monthrange weekday weekheader isleap leapdays timegm firstweekday setfirstweekday day_name
        day_abbr month_name month_abbr mdays MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY JANUARY FEBRUARY
        MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER""",
    "cmath": """acos acosh asin asinh atan atanh cos cosh e exp inf infj isclose isfinite isinf isnan log log10 nan nanj
        phase pi polar rect sin sinh sqrt tan tanh tau""",
    "codecs": """encode decode lookup getencoder getdecoder getincrementalencoder getincrementaldecoder getreader
        getwriter iterencode iterdecode BOM BOM_UTF8 BOM_UTF16 BOM_UTF16_BE BOM_UTF16_LE BOM_UTF32 BOM_UTF32_BE
        BOM_UTF32_LE""",
    "collections": "ChainMap Counter OrderedDict UserDict UserList UserString defaultdict deque namedtuple",
    "collections.abc": """AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Container Coroutine
        Generator Hashable ItemsView Iterable Iterator KeysView Mapping MappingView MutableMapping MutableSequence
        MutableSet Reversible Sequence Set Sized ValuesView""",
    "colorsys": "rgb_to_hls hls_to_rgb rgb_to_hsv hsv_to_rgb rgb_to_yiq yiq_to_rgb",
    "configparser": """ConfigParser RawConfigParser BasicInterpolation ExtendedInterpolation Error NoSectionError
        NoOptionError DuplicateSectionError DuplicateOptionError ParsingError MissingSectionHeaderError
        InterpolationError DEFAULTSECT UNNAMED_SECTION""",
    "contextlib": """AbstractContextManager AbstractAsyncContextManager ContextDecorator AsyncContextDecorator ExitStack
        AsyncExitStack contextmanager asynccontextmanager closing aclosing nullcontext suppress redirect_stdout
        redirect_stderr""",
    "copy": "copy deepcopy replace Error",
    "csv": """reader writer DictReader DictWriter Sniffer Dialect Error excel excel_tab unix_dialect field_size_limit
        get_dialect list_dialects register_dialect unregister_dialect QUOTE_ALL QUOTE_MINIMAL QUOTE_NONE
        QUOTE_NONNUMERIC QUOTE_NOTNULL QUOTE_STRINGS""",
    "dataclasses": """dataclass field fields asdict astuple replace is_dataclass make_dataclass Field InitVar KW_ONLY
        MISSING FrozenInstanceError""",
    "datetime": "date datetime time timedelta timezone tzinfo UTC MINYEAR MAXYEAR",
    "decimal": """Decimal DecimalTuple Context BasicContext DefaultContext ExtendedContext getcontext setcontext
        localcontext DecimalException Clamped ConversionSyntax DivisionByZero FloatOperation Inexact InvalidOperation
        Overflow Rounded Subnormal Underflow MAX_PREC MAX_EMAX MIN_EMIN ROUND_05UP ROUND_CEILING ROUND_DOWN ROUND_FLOOR
        ROUND_HALF_DOWN ROUND_HALF_EVEN ROUND_HALF_UP ROUND_UP""",
    "difflib": """SequenceMatcher Differ HtmlDiff Match get_close_matches unified_diff context_diff ndiff restore
        IS_CHARACTER_JUNK IS_LINE_JUNK""",
    "email": "message_from_bytes message_from_string message_from_binary_file message_from_file",
    "email.errors": "MessageError MessageParseError HeaderParseError",
    "email.header": "Header decode_header make_header",
    "email.message": "EmailMessage Message MIMEPart",
    "email.mime": "",
    "email.mime.application": "MIMEApplication",
    "email.mime.image": "MIMEImage",
    "email.mime.multipart": "MIMEMultipart",
    "email.mime.text": "MIMEText",
    "email.parser": "Parser BytesParser HeaderParser BytesHeaderParser FeedParser BytesFeedParser",
    "email.policy": "default strict compat32 SMTP SMTPUTF8 HTTP",
    "email.utils": """parseaddr formataddr getaddresses parsedate parsedate_tz parsedate_to_datetime mktime_tz
        formatdate format_datetime quote unquote""",
    "enum": """Enum IntEnum StrEnum Flag IntFlag ReprEnum EnumMeta EnumType auto unique verify member nonmember UNIQUE
        property CONTINUOUS NAMED_FLAGS STRICT CONFORM EJECT KEEP""",
    "fnmatch": "fnmatch fnmatchcase filter filterfalse translate",
    "fractions": "Fraction",
    "functools": """reduce partial partialmethod cache lru_cache cached_property cmp_to_key total_ordering wraps
        update_wrapper singledispatch singledispatchmethod Placeholder""",
    "graphlib": "TopologicalSorter CycleError",
    "gzip": "compress decompress open GzipFile BadGzipFile",
    "hashlib": """new md5 sha1 sha224 sha256 sha384 sha512 sha3_224 sha3_256 sha3_384 sha3_512 shake_128 shake_256
        blake2b blake2s pbkdf2_hmac scrypt algorithms_available algorithms_guaranteed""",
    "heapq": """heapify heappop heappush heappushpop heapreplace merge nlargest nsmallest heapify_max heappop_max
        heappush_max heappushpop_max heapreplace_max""",
    "hmac": "new digest compare_digest",
    "html": "escape unescape",
    "html.entities": "html5 name2codepoint codepoint2name entitydefs",
    "html.parser": "HTMLParser",
    "io": "StringIO BytesIO TextIOWrapper BufferedReader UnsupportedOperation SEEK_SET SEEK_CUR SEEK_END",
    "ipaddress": """ip_address ip_network ip_interface IPv4Address IPv4Network IPv4Interface IPv6Address IPv6Network
        IPv6Interface collapse_addresses summarize_address_range AddressValueError NetmaskValueError""",
    "itertools": """accumulate batched chain combinations combinations_with_replacement compress count cycle dropwhile
        filterfalse groupby islice pairwise permutations product repeat starmap takewhile tee zip_longest""",
    "json": "dump dumps load loads JSONDecoder JSONEncoder JSONDecodeError",
    "json.decoder": "JSONDecoder JSONDecodeError",
    "keyword": "iskeyword issoftkeyword kwlist softkwlist",
    "logging": """getLogger basicConfig disable debug info warning error exception critical log Logger NOTSET DEBUG INFO
        WARNING ERROR CRITICAL""",
    "lzma": """compress decompress open LZMAFile LZMACompressor LZMADecompressor LZMAError FORMAT_AUTO FORMAT_XZ
        FORMAT_ALONE""",
    "math": """acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist e erf erfc exp exp2
        expm1 fabs factorial floor fma fmod frexp fsum gamma gcd hypot inf isclose isfinite isinf isnan isqrt lcm ldexp
        lgamma log log10 log1p log2 modf nan nextafter perm pi pow prod radians remainder sin sinh sqrt sumprod tan tanh
        tau trunc ulp fmax fmin isnormal issubnormal signbit""",
    "mimetypes": "guess_type guess_file_type guess_extension guess_all_extensions",
    "numbers": "Number Complex Real Rational Integral",
    "operator": """abs add and_ attrgetter call concat contains countOf delitem eq floordiv ge getitem gt iadd iand
        iconcat ifloordiv ilshift imatmul imod imul index indexOf inv invert ior ipow irshift is_ is_not isub itemgetter
        itruediv ixor le length_hint lshift lt matmul methodcaller mod mul ne neg not_ or_ pos pow rshift setitem sub
        truediv truth xor is_none is_not_none""",
    "os": "sep linesep extsep pathsep curdir pardir fspath urandom PathLike",
    **dict.fromkeys(
        ("os.path", "posixpath"),
        "basename commonpath commonprefix dirname isabs join normcase normpath relpath split splitdrive splitext sep",
    ),
    "pathlib": "Path PurePath PurePosixPath PureWindowsPath",
    "plistlib": "load loads dump dumps InvalidFileException FMT_XML FMT_BINARY",
    "pprint": "pprint pformat pp saferepr isreadable isrecursive PrettyPrinter",
    "queue": "Queue LifoQueue PriorityQueue SimpleQueue Empty Full ShutDown",
    "quopri": "encodestring decodestring",
    "random": """Random SystemRandom seed getstate setstate random uniform randint randrange randbytes getrandbits
        choice choices sample shuffle gauss normalvariate lognormvariate expovariate betavariate binomialvariate
        gammavariate paretovariate triangular vonmisesvariate weibullvariate""",
    "re": """compile search match fullmatch findall finditer split sub subn escape purge error PatternError Match
        Pattern RegexFlag NOFLAG A ASCII I IGNORECASE M MULTILINE S DOTALL U UNICODE X VERBOSE prefixmatch""",
    "secrets": "choice randbelow randbits token_bytes token_hex token_urlsafe compare_digest",
    "shlex": "split quote join",
    "sqlite3": """connect Connection Cursor Row Binary complete_statement sqlite_version sqlite_version_info Error
        DatabaseError DataError IntegrityError InterfaceError NotSupportedError OperationalError ProgrammingError
        PARSE_DECLTYPES PARSE_COLNAMES register_adapter register_converter""",
    "statistics": """mean fmean geometric_mean harmonic_mean median median_low median_high median_grouped mode multimode
        quantiles stdev pstdev variance pvariance correlation covariance linear_regression NormalDist
        StatisticsError kde""",
    "string": """ascii_letters ascii_lowercase ascii_uppercase digits hexdigits octdigits printable punctuation
        whitespace capwords Formatter Template""",
    "string.templatelib": "Template Interpolation convert",
    "struct": "pack pack_into unpack unpack_from iter_unpack calcsize Struct error",
    "sys": """stdout stderr exit exc_info exception maxsize maxunicode float_info int_info byteorder version
        version_info platform getsizeof intern getrecursionlimit setrecursionlimit get_int_max_str_digits
        set_int_max_str_digits""",
    "tarfile": "open is_tarfile TarFile TarInfo TarError ReadError CompressionError REGTYPE DIRTYPE",
    "textwrap": "wrap fill shorten dedent indent TextWrapper",
    "time": """time time_ns monotonic monotonic_ns perf_counter perf_counter_ns process_time process_time_ns sleep
        gmtime localtime mktime strftime strptime asctime ctime struct_time timezone altzone daylight tzname""",
    "tomllib": "load loads TOMLDecodeError",
    "traceback": "format_exc print_exc format_exception format_exception_only print_exception",
    "types": "SimpleNamespace MappingProxyType NoneType GeneratorType FunctionType LambdaType MethodType UnionType",
    "typing": """AbstractSet Annotated Any AnyStr AsyncContextManager AsyncGenerator AsyncIterable AsyncIterator
        Awaitable BinaryIO Callable ChainMap ClassVar Collection Concatenate Container ContextManager Coroutine Counter
        DefaultDict Deque Dict Final ForwardRef FrozenSet Generator Generic Hashable IO ItemsView Iterable Iterator
        KeysView List Literal LiteralString Mapping Match MutableMapping MutableSequence MutableSet NamedTuple Never
        NewType NoReturn NotRequired Optional OrderedDict ParamSpec Pattern Protocol ReadOnly Required Reversible Self
        Sequence Set Sized SupportsAbs SupportsFloat SupportsIndex SupportsInt SupportsRound TYPE_CHECKING Text TextIO
        Tuple Type TypeAlias TypeGuard TypeIs TypeVar TypeVarTuple TypedDict Union Unpack ValuesView assert_never
        assert_type cast final get_args get_origin get_type_hints is_typeddict overload override runtime_checkable""",
    "unicodedata": """normalize is_normalized category name lookup combining decimal digit numeric bidirectional
        decomposition east_asian_width mirrored unidata_version""",
    "urllib": "",
    "urllib.parse": """urlparse urlunparse urlsplit urlunsplit urljoin urldefrag urlencode parse_qs parse_qsl quote
        quote_plus quote_from_bytes unquote unquote_plus unquote_to_bytes ParseResult SplitResult""",
    "uuid": "UUID uuid3 uuid4 uuid5 uuid7 NIL MAX NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL NAMESPACE_X500",
    "warnings": "warn filterwarnings simplefilter catch_warnings",
    "xml": "",
    "xml.etree": "",
    "xml.etree.ElementTree": """Element ElementTree SubElement Comment ProcessingInstruction QName ParseError XML
        fromstring fromstringlist tostring tostringlist parse iterparse indent iselement dump register_namespace""",
    "yaml": "safe_load safe_load_all safe_dump safe_dump_all YAMLError",
    "zipfile": "ZipFile ZipInfo is_zipfile BadZipFile LargeZipFile ZIP_STORED ZIP_DEFLATED ZIP_BZIP2 ZIP_LZMA",
    "zlib": "compress decompress compressobj decompressobj crc32 adler32 error MAX_WBITS DEFLATED",
    "zoneinfo": "ZoneInfo ZoneInfoNotFoundError available_timezones",
}
MODULES = {module: words(names) for module, names in _OFFERED.items()}
PRELOADED = words("collections datetime itertools json math os os.path re string sys time")
"""So common and so cheap that every worker has them."""

_OUTSIDE = words(
    """aiofiles aiohttp boto3 ftplib glob http httpx imaplib io mcp os pathlib requests shutil smtplib socket
    ssl subprocess tempfile urllib urllib3 webbrowser"""
)
_USE_PARAMETERS = "Take input as parameters of main()."
_ADVICE = {
    **dict.fromkeys(_OUTSIDE, USE_A_TOOL),
    **dict.fromkeys(("threading", "concurrent", "multiprocessing", "anyio", "trio"), "Use asyncio.gather."),
    **dict.fromkeys(("polars", "duckdb", "scipy"), "Use csv, statistics and sqlite3."),
    **dict.fromkeys(("dateutil", "pytz"), "Use datetime and zoneinfo."),
    "lxml": "Use html.parser or xml.etree.ElementTree.",
    **dict.fromkeys(("openai", "anthropic"), "Use call_llm."),
    **dict.fromkeys(("argparse", "sys.argv", "sys.stdin", "os.environ", "os.getenv"), _USE_PARAMETERS),
    "pydantic": "Use dataclasses, and a JSON Schema for call_llm.",
    "codexmcp": "Its functions need no import. For an editor, write `from codexmcp.snippet import call_mcp_tool`.",
}


def offers(module: str, name: str) -> bool:
    return name in MODULES[module] or f"{module}.{name}" in MODULES


def no_such_module(module: str) -> str:
    choices = ", ".join(name for name in MODULES if MODULES[name])
    advice = _ADVICE.get(module.partition(".")[0], f"These are: {choices}.")
    if is_helper(module):
        advice = f"The project has no {helper_file(module)}."
    return f"The module {module} is not available in a snippet. {advice}"


def no_such_name(module: str, name: str) -> str:
    choices = f"It offers: {', '.join(sorted(MODULES[module]))}."
    advice = USE_A_TOOL if module.partition(".")[0] in _OUTSIDE else choices
    return f"{module}.{name} is not available in a snippet. {_ADVICE.get(f'{module}.{name}', advice)}"
