// The options of send and fetch.

extension Option {
    static let request = Option(
        "request", short: "X", value: "METHOD", completes: .words(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]),
        "The method")
    static let header = Option(
        "header", short: "H", value: "LINE",
        "Add a header. 'Name:' removes one, 'Name;' sends it empty, @file reads several")
    static let data = Option(
        "data", short: "d", value: "DATA",
        "POST form data; several are joined by &. @file is read without its line breaks")
    static let dataBinary = Option("data-binary", value: "DATA", "As -d, but @file is sent exactly as it is")
    static let dataRaw = Option("data-raw", value: "DATA", "As -d, but @ means nothing special")
    static let dataURLEncode = Option(
        "data-urlencode", value: "DATA", "As -d, percent-encoded: text, =text, name=text, @file or name@file")
    static let jsonBody = Option("json", value: "DATA", "POST this, or @file, with JSON's Content-Type and Accept")
    static let form = Option(
        "form", short: "F", value: "PART",
        "POST a multipart form: name=text, name=@file or name=<file, then ;type= or ;filename=")
    static let formString = Option("form-string", value: "PART", "As -F, but the text is taken literally")
    static let uploadFile = Option(
        "upload-file", short: "T", value: "FILE", completes: .file,
        "PUT a file; its name is added to a target that ends in /")
    static let get = Option("get", short: "G", "Put the data in the query, and GET")
    static let user = Option("user", short: "u", value: "USER:PASSWORD", "Basic authentication, stored with the job")
    static let userAgent = Option("user-agent", short: "A", value: "TEXT", "The User-Agent header")
    static let referer = Option("referer", short: "e", value: "URL", "The Referer header")
    static let cookie = Option("cookie", short: "b", value: "DATA", "Cookies, as name=value or from a cookie file")
    static let pathAsIs = Option("path-as-is", "Keep /./ and /../ in the path")

    static let key = Option("key", value: "KEY", "The Idempotency-Key. The same key and request give the same job")
    static let lane = Option("lane", value: "LANE", "Send one at a time and in order with this lane's other jobs")
    static let strict = Option("strict", "If this job fails, block its lane until it is dealt with")
    static let group = Option("group", value: "GROUP", "Throttle and limit apart from others on the same host")
    static let replace = Option("replace", value: "TAG", "Cancel older waiting jobs with this tag")
    static let after = Option(
        "after", value: "ID", "Wait for that job's delivery; {{after/a/b}} stands for a value in its JSON response")
    static let delay = Option("delay", value: "DURATION", "Wait this long before the first attempt")
    static let at = Option("at", value: "TIME", "Wait until this time, such as 2026-01-31T09:00:00Z")
    static let expire = Option("expire", value: "DURATION", "Fail if not delivered within this long")
    static let priority = Option("priority", value: "N", "Higher goes first, within a destination")
    static let maxAttempts = Option("max-attempts", value: "N", "Fail after this many attempts")
    static let atMostOnce = Option("at-most-once", "Never send again once the server may have acted")
    static let retryOn = Option("retry-on", value: "STATUSES", "Also retry on these, such as 404,409")
    static let successOn = Option("success-on", value: "STATUSES", "Also count these as delivered")
    static let credential = Option("credential", value: "NAME", "Use this named credential, as it is at each attempt")
    static let publicOnly = Option("public-only", "Connect only to public addresses; for URLs from strangers")
    static let jobOptions = [
        key, lane, strict, group, replace, after, delay, at, expire, priority, maxAttempts, atMostOnce, retryOn,
        successOn, credential, publicOnly,
    ]

    static let wait = Option("wait", "Wait until the job ends, and print the response's body instead of the id")
    static let output = Option(
        "output", short: "o", value: "FILE", completes: .file, "Write to this file what would go to standard output")
    static let include = Option("include", short: "i", "Print the status line and headers before the body")
    static let offline = Option("offline", "Answer from the cache alone, stale if need be")

    static let silent = Option("silent", short: "s", "Show no progress")
    static let showError = Option("show-error", short: "S", "No effect: errors are always shown")
    static let fail = Option("fail", short: "f", "Print no body when the server refuses the request")
    static let location = Option("location", short: "L", "No effect: the redirects that are safe are always followed")
    static let maxTime = Option(
        "max-time", short: "m", value: "SECONDS", "Limit how long this command runs, then exit 75. A queued job goes on"
    )
    static let connectTimeout = Option(
        "connect-timeout", value: "SECONDS", "No effect: the daemon's connect_timeout applies")
    static let retry = Option("retry", value: "N", "No effect: the daemon retries; see --max-attempts")
    static let globOff = Option("globoff", short: "g", "No effect: brackets and braces in a target are never expanded")
    static let curlHabits = [silent, showError, fail, location, maxTime, connectTimeout, retry, globOff]

    /// Options of curl that people will try, and what to do instead.
    static let curlOnly: [String: String] = [
        (["-k", "--insecure", "--cacert"], "set ca_file in netqueue.toml to trust a private authority"),
        (["-E", "--cert"], "set client_cert and client_key in netqueue.toml"),
        (["--proxy"], "set proxy in netqueue.toml"),
        (["-c", "--cookie-jar"], "keep cookies with `netqueue credential set NAME --cookies`"),
        (["-v", "--verbose"], "`netqueue show ID` gives a job's request and every attempt"),
        (["-I", "--head"], "use `netqueue send -X HEAD`"),
        (["-i", "--include", "-D", "--dump-header"], "`netqueue show ID` gives the headers of a job's response"),
        (["-w", "--write-out"], "with --wait, --format json prints the job and its status"),
        (["--url"], "give the target by itself"),
        (["--compressed"], "leave it out"),
    ].reduce(into: [:]) { advice, entry in
        for spelling in entry.0 { advice[spelling] = entry.1 }
    }
}
