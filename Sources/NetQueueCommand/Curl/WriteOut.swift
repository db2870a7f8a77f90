import NetQueueCore

/// The facts about a request and its response that -w can print. ``CurlOutput`` fills them in.
struct TransferSummary {
    var method: HTTPMethod
    /// The target as it was given.
    var url: String
    /// The target after any redirects.
    var effectiveURL: String
    var referer: String?
    var file: String?
    var uploaded = 0
    var redirects = 0
    /// Zero while there is no response.
    var status = 0
    var headers = Headers()
    var headSize = 0
    var downloaded = 0
    var timeToHead = Duration.zero
    var time = Duration.zero
    var failure: CommandError?
}

/// The format of curl's -w: text in which `%{name}` is replaced by a value from a ``TransferSummary``.
struct WriteOut {
    private enum Variable {
        case text(String?)
        case number(Int)
        case status(Int)
        case time(Duration)
    }

    private static let escapes = ["%%": "%", "\\n": "\n", "\\r": "\r", "\\t": "\t"]
    /// Bounds the search for a closing brace.
    private static let longestName = 256

    private let format: String

    init(_ value: String) throws {
        // Like curl, this drops a file's line breaks.
        let file = try value.hasPrefix("@") ? InputFile(String(value.dropFirst())).text() : nil
        format = file?.filter { !["\r", "\n", "\r\n"].contains($0) } ?? value
    }

    /// Whether the format uses a variable that needs a response.
    var needsResponse: Bool {
        ["_code}", "header", "content_type", "_download}", "%{json}"].contains { format.contains($0) }
    }

    func print(_ transfer: TransferSummary) throws {
        let values = Self.values(of: transfer)
        var output = Output.standard
        var rest = format[...]
        while !rest.isEmpty {
            if let name = Self.takeName(after: "%header{", from: &rest) {
                try output.write(untrusted: transfer.headers.values(of: Header.Name(name)).first ?? "")
            } else if let name = Self.takeName(after: "%{", from: &rest) {
                switch name.lowercased() {
                case "stdout": output = .standard
                case "stderr": output = .error
                case "onerror": if transfer.failure == nil { return }
                case "json": try output.write(untrusted: JSON.object(values.mapValues(Self.json)).description)
                case "header_json": try output.write(untrusted: Self.json(of: transfer.headers).description)
                case let known:
                    if let value = values[known] {
                        try output.write(untrusted: Self.text(of: value))
                    } else {
                        warn("unknown --write-out variable: \(name.quoted)")
                    }
                }
            } else {
                try output.write(Self.takeLiteral(from: &rest))
            }
        }
    }

    private static func takeName(after opening: String, from rest: inout Substring) -> String? {
        guard rest.hasPrefix(opening) else { return nil }
        let inside = rest.dropFirst(opening.count).prefix(longestName)
        guard let end = inside.firstIndex(of: "}") else { return nil }
        rest = rest[end...].dropFirst()
        return String(inside[..<end])
    }

    /// Plain text up to the next `%` or backslash, or one such pair. A pair without a meaning stands for itself.
    private static func takeLiteral(from rest: inout Substring) -> String {
        let plain = rest.prefix { $0 != "%" && $0 != "\\" }
        let piece = plain.isEmpty ? rest.prefix(2) : plain
        rest = rest[piece.endIndex...]
        return escapes[String(piece)] ?? String(piece)
    }

    private static func values(of transfer: TransferSummary) -> [String: Variable] {
        let url = try? RawURL(transfer.effectiveURL)
        let location = (300..<400).contains(transfer.status) ? transfer.headers[.location] : nil
        func speed(_ size: Int) -> Variable { .number(Int(Double(size) / max(transfer.time.seconds, 0.000_001))) }
        var values: [String: Variable] = [
            "content_type": .text(transfer.headers[.contentType]),
            "errormsg": .text(transfer.failure?.message),
            "exitcode": .number(Int(transfer.failure?.status.rawValue ?? 0)),
            "filename_effective": .text(transfer.file),
            "http_code": .status(transfer.status),
            "method": .text(transfer.method.rawValue),
            "num_headers": .number(transfer.headers.count),
            "num_redirects": .number(transfer.redirects),
            "redirect_url": .text(location.map { (try? url?.resolving($0))?.description ?? $0 }),
            "referer": .text(transfer.referer),
            "response_code": .status(transfer.status),
            "scheme": .text(url.map { $0.origin.isSecure ? "HTTPS" : "HTTP" }),
            "size_download": .number(transfer.downloaded),
            "size_header": .number(transfer.headSize),
            "size_upload": .number(transfer.uploaded),
            "speed_download": speed(transfer.downloaded),
            "speed_upload": speed(transfer.uploaded),
            "time_starttransfer": .time(transfer.timeToHead),
            "time_total": .time(transfer.time),
            "url": .text(transfer.url),
            "url_effective": .text(transfer.effectiveURL),
        ]
        // The daemon makes the connection, so these get the values that curl prints when it has made none.
        values["http_connect"] = .status(0)
        for name in ["certs", "ftp_entry_path", "local_ip", "remote_ip"] { values[name] = .text(nil) }
        for step in ["appconnect", "connect", "namelookup", "pretransfer", "redirect"] {
            values["time_" + step] = .time(.zero)
        }
        for name in [
            "http_version", "local_port", "num_certs", "num_connects", "num_retries", "proxy_ssl_verify_result",
            "remote_port", "size_request", "ssl_verify_result", "urlnum",
        ] {
            values[name] = .number(0)
        }
        return values
    }

    private static func text(of value: Variable) -> String {
        switch value {
        case .text(let text): return text ?? ""
        case .number(let number): return String(number)
        case .status(let status): return status.padded(3)
        case .time(let time):
            let microseconds = Int(time.seconds * 1_000_000)
            return "\(microseconds / 1_000_000).\((microseconds % 1_000_000).padded(6))"
        }
    }

    private static func json(_ value: Variable) -> JSON {
        switch value {
        case .text(let text): text.map(JSON.string) ?? .null
        case .number(let number), .status(let number): JSON(number)
        case .time(let time): JSON(time.seconds)
        }
    }

    private static func json(of headers: Headers) -> JSON {
        let byName = Dictionary(grouping: headers) { $0.name.rawValue.lowercased() }
        return .object(byName.mapValues { .array($0.map { .string($0.value) }) })
    }
}
