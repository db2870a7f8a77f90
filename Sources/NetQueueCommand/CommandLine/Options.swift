import NetQueueArguments
import NetQueueJobs

// The options that have an effect. Those that are accepted or refused only for curl's sake are in CurlOptions.swift.

extension Option {
    static let socket = Option("socket", value: "PATH", completes: .file, "The daemon's socket")
    static let format = Option(
        "format", value: "FORMAT", completes: .words(["text", "json"]), "text, or json for what the socket API returns")
    static let json = Option("json", "Short for --format json")
    static let help = Option("help", short: "h", "Show help")
    static let version = Option("version", short: "V", "Show the version")
    static let common = [socket, format, json, help, version]

    static let state = Option(
        "state", value: "STATE", completes: .words(JobState.allCases.map(\.rawValue)),
        "Jobs that are waiting, running, held, delivered, failed or cancelled; commas join several")
    static let inLane = Option("lane", value: "LANE", "Jobs in this lane")
    static let destination = Option("destination", value: "DEST", "Jobs for this origin or upstream")
    static let inGroup = Option("group", value: "GROUP", "Jobs in this group")
    static let reason = Option(
        "reason", value: "REASON", completes: .words(EndReason.allCases.map(\.rawValue)),
        "Jobs that failed or were cancelled for this reason")
    static let lastStatus = Option("status", value: "CODE", "Jobs whose last attempt got this HTTP status, or none")
    static let identity = Option("identity", value: "NAME", "Jobs that are sent with this credential")
    static let withKey = Option("key", value: "KEY", "Jobs with this Idempotency-Key")
    static let allJobs = Option("all", "Every job")

    /// The filters, with the event in a job's life whose time --since and --until compare.
    static func filters(byTime event: String) -> [Option] {
        let since = Option(
            "since", value: "WHEN", "Jobs \(event) since then: a duration ago, such as 6h, or a time with its zone")
        let until = Option("until", value: "WHEN", "Jobs \(event) until then")
        return [state, inLane, destination, inGroup, identity, reason, lastStatus, withKey, since, until, allJobs]
    }

    static let watch = Option("watch", short: "w", "Show a live, full-screen view")
    static let check = Option("check", "Exit 1 if there is a problem")
    static let limit = Option("limit", short: "n", value: "N", "Stop after this many jobs")
    static let reveal = Option("reveal", "Show secret headers and query values")
    static let curl = Option("curl", "Print a curl command that sends the same request")
    static let body = Option("body", "Print the request's body")
    static let timeout = Option("timeout", value: "DURATION", "Stop waiting after this long and exit 75")
    static let saveTo = Option("output", short: "o", value: "FILE", completes: .file, "Write to this file")
    static let newURL = Option("url", value: "TARGET", "Send them here instead")
    static let newHeader = Option("header", short: "H", value: "LINE", "Set this header; 'Name:' removes it")
    static let newCredential = Option("credential", value: "NAME", "Send them with this credential")
    static let newKey = Option("new-key", "Give each a fresh Idempotency-Key, so that the server acts on it anew")
    static let dryRun = Option("dry-run", "Count the jobs, and change nothing")
    static let untilDelivered = Option("wait", "Wait until no job that matches is unfinished")
    static let partial = Option("partial", "Print what was kept of a response that was cut")
    static let onlyGroup = Option("group", value: "GROUP", "Only this group of the destination")

    static let origin = Option("origin", value: "URL", "An origin that may receive the secret; repeat it for more")
    static let bearer = Option("bearer", "A token, sent as Authorization: Bearer")
    static let basic = Option("basic", "user:password, sent as Authorization: Basic")
    static let secretHeader = Option("header", value: "NAME", "A value, sent in this header")
    static let oauth2 = Option("oauth2", "JSON with token_url, client_id, and client_secret or refresh_token")
    static let cookies = Option("cookies", "A cookie jar: empty, or from a Netscape cookies.txt")
    static let webhookSecret = Option("webhook-secret", "A Standard Webhooks signing secret: whsec_ and base64")
    static let awsSigV4 = Option("aws-sigv4", "JSON with access_key_id, secret_access_key, region and service")
    static let credentialKinds = [bearer, basic, secretHeader, oauth2, cookies, webhookSecret, awsSigV4]

    // MARK: send and fetch

    static let request = Option(
        "request", short: "X", value: "METHOD", completes: .words(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]),
        "The method")
    static let header = Option(
        "header", short: "H", value: "LINE",
        "Add a header. 'Name:' removes one, 'Name;' sends it empty, @file reads several")
    static let data = Option(
        "data", short: "d", value: "DATA",
        "POST form data; several are joined by &. @file is read without its line breaks")
    static let dataASCII = Option("data-ascii", value: "DATA", "The same as -d")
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
    static let url = Option("url", value: "TARGET", "The target, as an option")
    static let urlQuery = Option(
        "url-query", value: "DATA", "Add to the query, as --data-urlencode encodes; after a +, as it is")
    static let head = Option("head", short: "I", "Send a HEAD, and print the response's status line and headers")
    static let range = Option("range", short: "r", value: "RANGE", "Ask for these bytes, such as 0-499")
    static let oauth2Bearer = Option("oauth2-bearer", value: "TOKEN", "Send Authorization: Bearer with this token")
    static let compressed = Option("compressed", "Ask for gzip or deflate, and print the body decoded")
    static let protocols = Option("proto", value: "LIST", "The schemes that a URL may have, such as =https")
    static let config = Option(
        "config", short: "K", value: "FILE", completes: .file, "Read options from a file in curl's syntax")
    /// What send and fetch share, besides the method, headers and data.
    static let requestOptions = [
        get, urlQuery, head, range, user, oauth2Bearer, userAgent, referer, cookie, compressed, pathAsIs, protocols,
        url, config,
    ]

    static let key = Option("key", value: "KEY", "The Idempotency-Key. The same key and request give the same job")
    static let lane = Option("lane", value: "LANE", "Send one at a time and in order with this lane's other jobs")
    static let strict = Option("strict", "If this job fails, block its lane until it is dealt with")
    static let group = Option("group", value: "GROUP", "Throttle and limit apart from others on the same host")
    static let replace = Option("replace", value: "TAG", "Cancel older waiting jobs with this tag")
    static let after = Option(
        "after", value: "ID", "Wait for that job's delivery; {{after/a/b}} stands for a value in its JSON response")
    static let needs = Option("needs", value: "IDS", "Wait for the delivery of each of these jobs, such as ID1,ID2")
    static let substitute = Option(
        "substitute", value: "JSON", "Replace tokens with values from the responses of earlier jobs")
    static let literal = Option("literal", "Send {{after/a/b}} as it is written")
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
    static let upload = Option(
        "upload", value: "PROTOCOL", completes: .words(UploadKind.allCases.map(\.rawValue)),
        "Upload the body by tus or s3, and go on from where a broken link left it")
    static let download = Option("download", "Keep the whole response, however large, and resume it after a break")
    static let sha256 = Option("sha256", value: "HEX", "Fail a download that does not have this SHA-256")
    static let metered = Option(
        "metered", value: "WHEN", completes: .words(Metering.words),
        "What to do on a metered link: allow, wait, a duration to wait at most, or always (even past the budget)")
    static let jobOptions = [
        key, replace, atMostOnce, lane, strict, after, needs, substitute, literal, priority, delay, at, expire, metered,
        maxAttempts, retryOn, successOn, upload, download, sha256, credential, group, publicOnly,
    ]

    static let wait = Option("wait", "Wait until the job ends, and print the response's body instead of the id")
    static let output = Option(
        "output", short: "o", value: "FILE", completes: .file, "Write to this file what would go to standard output")
    static let include = Option("include", short: "i", "Print the status line and headers before the body")
    static let offline = Option("offline", "Answer from the cache alone, stale if need be")
    static let follow = Option("location", short: "L", "Follow redirects. No secret goes to another origin")
    static let maxRedirects = Option("max-redirs", value: "N", "Follow at most this many; by default 10")
    static let redirectProtocols = Option("proto-redir", value: "LIST", "As --proto, for redirects")

    static let remoteName = Option("remote-name", short: "O", "As -o, with the last part of the target's path")
    static let outputFolder = Option("output-dir", value: "FOLDER", completes: .file, "Where -o and -O put the file")
    static let createFolders = Option("create-dirs", "Make the folders that the file needs")
    static let dumpHeader = Option(
        "dump-header", short: "D", value: "FILE", completes: .file, "Write the status line and headers to this file")
    static let writeOut = Option(
        "write-out", short: "w", value: "FORMAT", "Print this, or @file, at the end, with curl's variables filled in")
    static let fail = Option("fail", short: "f", "Print no body when the server refuses the request")
    static let failWithBody = Option("fail-with-body", "Print the body of a refusal, and exit 1. This is the default")
    static let silent = Option("silent", short: "s", "Show no progress")
    static let noProgress = Option("no-progress-meter", "Show no progress")
    static let verbose = Option("verbose", short: "v", "Show the headers on standard error, with secrets masked")
    static let maxTime = Option(
        "max-time", short: "m", value: "SECONDS", "Limit how long this command runs, then exit 75. A queued job goes on"
    )
    static let resultOptions = [
        output, remoteName, outputFolder, createFolders, include, dumpHeader, writeOut, fail, failWithBody, silent,
        noProgress, verbose, maxTime,
    ]
}
