import NetQueueArguments
import NetQueueJobs

// Every option but those that describe a request, which are in RequestOptions.swift.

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
    static let answered = Option("status", value: "CODE", "Jobs whose last attempt got this HTTP status, or none")
    static let identity = Option("identity", value: "NAME", "Jobs that are sent with this credential")
    static let everything = Option("all", "Every job")
    static let filters = [state, inLane, destination, inGroup, identity, reason, answered, everything]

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
    static let partial = Option("partial", "Print what was kept of a response that was cut")
    static let onlyGroup = Option("group", value: "GROUP", "Only this group of the destination")

    static let origin = Option("origin", value: "URL", "An origin that may receive the secret; repeat it for more")
    static let bearer = Option("bearer", "A token, sent as Authorization: Bearer")
    static let basic = Option("basic", "user:password, sent as Authorization: Basic")
    static let secretHeader = Option("header", value: "NAME", "A value, sent in this header")
    static let oauth2 = Option("oauth2", "JSON with token_url, client_id, and client_secret or refresh_token")
    static let cookies = Option("cookies", "A cookie jar: empty, or from a Netscape cookies.txt")
    static let webhookSecret = Option("webhook-secret", "A Standard Webhooks signing secret: whsec_ and base64")
    static let credentialKinds = [bearer, basic, secretHeader, oauth2, cookies, webhookSecret]
}
