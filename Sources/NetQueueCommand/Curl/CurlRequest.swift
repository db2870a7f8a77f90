import FoundationEssentials
import Glibc
import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

/// Builds the request for `send` and `fetch` from curl's options and the job options, exactly as curl would send it.
@MainActor
struct CurlRequest {
    private(set) var job: NewJob
    /// Warnings about input that will not be sent.
    private(set) var warnings: [String] = []

    private let arguments: Arguments
    private let custom: CurlHeaders
    private var url: CurlTarget

    init(_ arguments: Arguments) async throws {
        self.arguments = arguments
        url = try CurlTarget(arguments.operands.first ?? "", keepsDotSegments: arguments.has(.pathAsIs))
        custom = try CurlHeaders(arguments.bytes(.header))
        job = NewJob(.get, url.target, headers: Headers(custom.added))
        try readJobOptions()
        try await readBody()
        for value in arguments.bytes(.urlQuery) { try await addToQuery(CurlData.queryPart(value), for: "--url-query") }
        job.target = url.target
        guard arguments.allows(job.target, by: .protocols) else {
            throw InputError("--proto does not allow \(job.target.base)")
        }
        if arguments.has(.head) {
            guard job.method == .get else { throw InputError("-I sends no body; add -G to put data in the query") }
            job.method = .head
        }
        if let method = arguments[.request] {
            guard method.isToken else { throw InputError("\(method.quoted) is not a valid method") }
            job.method = HTTPMethod(rawValue: method)
        }
        try addHeaders()
        for header in job.headers { try header.validate() }
        if job.headers.contains(.host) { warnings.append("-H cannot set Host; it is always the target's") }
        job.headers.removeHopByHop()
    }

    private mutating func readJobOptions() throws {
        if let key = arguments[.key], Self.namesPrivateKey(key) {
            throw InputError("--key is the Idempotency-Key here; for a private key, \(Option.clientCertificateAdvice)")
        }
        job.options = try JobOptions(takingFrom: &job.headers)
        for (flag, value) in arguments.given where Option.jobOptions.contains(flag) {
            guard let option = JobOption(rawValue: flag.name) else { continue }
            let text = option.valueType == .flag ? "true" : String(decoding: value, as: UTF8.self)
            try job.options.set(option, to: text, named: flag.flag)
        }
        job.options.key = job.options.key ?? NewJob.makeKey(at: Date())
        try job.options.validate()
    }

    /// curl's --key names a PEM file. Used as an idempotency key, that path would deduplicate every run into one job.
    private static func namesPrivateKey(_ path: String) -> Bool {
        let start = try? File(path, flags: O_RDONLY | O_NONBLOCK).read(at: 0, count: 16 << 10)
        return String(decoding: start ?? Data(), as: UTF8.self).contains("PRIVATE KEY-----")
    }

    private mutating func readBody() async throws {
        let forms = arguments.given.filter { $0.option == .form || $0.option == .formString }
        let hasData = CurlData.options.contains(where: arguments.has)
        guard [hasData, !forms.isEmpty, arguments.has(.uploadFile)].count(where: { $0 }) <= 1 else {
            throw InputError("a request has one body: choose among -d and its relatives, -F and -T")
        }
        guard arguments.all(.uploadFile).count <= 1 else { throw InputError("-T is given twice; a job sends one file") }

        if let path = arguments[.uploadFile] {
            var builder = BodyBuilder()
            try builder.append(contentsOf: InputFile(path == "." ? "-" : path))
            job.method = .put
            job.body = builder.body
            if job.options.upload == .tus { describeForTus(file: path) } else { url.addFileName(of: path) }
        } else if !forms.isEmpty {
            try use(form: forms.map { try FormField($0.value, isLiteral: $0.option == .formString) })
        } else if let data = try CurlData.body(from: arguments) {
            try await use(data: data)
        }
    }

    /// A tus target is where uploads are created, so the file's name goes in the metadata instead of the path.
    private mutating func describeForTus(file path: String) {
        guard path != "-", path != ".", let name = path.fields(separatedBy: "/").last else { return }
        if !job.headers.contains("Content-Disposition") { TusMetadata.add("filename", name, to: &job.headers) }
        let media = ["mp4": "video/mp4", "mov": "video/quicktime", "mkv": "video/x-matroska", "webm": "video/webm"]
        let types = Multipart.typesByExtension.merging(media) { first, _ in first }
        guard !job.headers.contains(.contentType), let suffix = name.fields(separatedBy: ".").dropFirst().last,
            let type = types[suffix.lowercased()]
        else { return }
        TusMetadata.add("filetype", type, to: &job.headers)
    }

    private mutating func use(form fields: [FormField]) throws {
        warnings += fields.filter(\.hasDroppedText).map {
            "-F dropped what follows a semicolon in \($0.name.quoted), as curl does; --form-string keeps it"
        }
        let form = try Multipart(fields, type: job.headers[.contentType], key: job.options.key ?? "")
        job.method = .post
        job.body = form.body
        job.headers[.contentType] = custom.removed.contains(.contentType) ? nil : form.contentType
    }

    private mutating func use(data: RawBody) async throws {
        if arguments.has(.jsonBody) {
            addDefault(.contentType, "application/json")
            addDefault(.accept, "application/json")
        }
        if arguments.has(.get) { return try await addToQuery(data, for: "-G") }
        job.method = .post
        job.body = data
        addDefault(.contentType, "application/x-www-form-urlencoded")
    }

    private mutating func addToQuery(_ data: RawBody, for flag: String) async throws {
        guard data.length ?? 0 <= Limits.target else {
            throw InputError("with \(flag) the data is over the target's limit of \(Limits.target.asByteSize)")
        }
        try url.addToQuery(await data.collect(upTo: Limits.target))
    }

    private mutating func addHeaders() throws {
        if let token = arguments[.oauth2Bearer] { addDefault(.authorization, "Bearer " + token) }
        if let range = arguments[.range] {
            guard job.body.length == 0 else { throw InputError("-r is for a request without a body") }
            addDefault("Range", "bytes=" + range + (range.contains("-") ? "" : "-"))
        }
        if arguments.has(.compressed) { askForCompression() }
        if let login = try login() { addDefault(.authorization, "Basic " + login.base64EncodedString()) }
        addDefault(.userAgent, arguments[.userAgent] ?? "netqueue/\(netqueueVersion)")
        addDefault(.accept, "*/*")
        // curl's ";auto" suffix only controls redirects, and is never sent.
        let referer = arguments[.referer] ?? ""
        addDefault("Referer", referer.hasSuffix(";auto") ? String(referer.dropLast(";auto".count)) : referer)

        let written = arguments.all(.cookie).filter { $0.contains("=") }.joined(separator: ";")
        let pairs = try cookiesFromFiles() + (written.isEmpty || custom.mentions(.cookie) ? [] : [written])
        if !pairs.isEmpty { job.headers = Headers([Header(.cookie, pairs.joined(separator: "; "))] + job.headers) }
    }

    /// Asks only for codings that can be decoded here. A browser's "copy as cURL" also lists br and zstd.
    private mutating func askForCompression() {
        addDefault(.acceptEncoding, "deflate, gzip")
        guard let offered = job.headers[.acceptEncoding]?.fields(separatedBy: ",").map(\.trimmed) else { return }
        let usable = offered.filter {
            ["gzip", "x-gzip", "deflate", "identity"].contains(($0.cut(at: ";")?.before ?? $0).trimmed.lowercased())
        }
        if usable != offered { job.headers[.acceptEncoding] = usable.isEmpty ? nil : usable.joined(separator: ", ") }
    }

    /// Adds a header unless the value is empty, the header is there already, or -H sets or removes it.
    private mutating func addDefault(_ name: Header.Name, _ value: String) {
        if !value.isEmpty, !custom.mentions(name), !job.headers.contains(name) { job.headers[name] = value }
    }

    private func login() throws -> Data? {
        guard let user = arguments.bytes(.user).last else { return url.login }
        if user.contains(UInt8(ascii: ":")) { return user }
        guard InputFile.isTerminal else {
            throw InputError("-u needs USER:PASSWORD when there is no terminal to ask at")
        }
        return user + Data((":" + InputFile.secret(prompt: "Password: ")).utf8)
    }

    private func cookiesFromFiles() throws -> [String] {
        let paths = arguments.all(.cookie).filter { !$0.isEmpty && !$0.contains("=") }
        if paths.isEmpty { return [] }
        guard case .origin(let origin) = job.target.base else {
            throw InputError("-b FILE needs a URL to match cookies against; for an upstream, use a cookies credential")
        }
        var file = CookieFile()
        for path in paths {
            for line in try InputFile(path).lines() { file.add(line: line.text, now: Date()) }
        }
        return file.pairs(for: RawURL(origin: origin, target: job.target.path))
    }
}

/// curl's -H options, parsed: the headers to send, and the default headers to leave out.
struct CurlHeaders {
    private(set) var added: [Header] = []
    private(set) var removed: [Header.Name] = []

    init(_ values: [Data]) throws {
        for value in values {
            guard value.first == UInt8(ascii: "@") else {
                try add(value)
                continue
            }
            let path = String(decoding: value.dropFirst(), as: UTF8.self)
            for (number, text) in try InputFile(path).lines() where !text.hasPrefix("#") {
                do {
                    try add(Data(text.utf8))
                } catch {
                    throw InputError("\(path), line \(number): \(error)")
                }
            }
        }
    }

    /// Whether -H sets or removes this header, in which case no default may be added.
    func mentions(_ name: Header.Name) -> Bool { removed.contains(name) || added.contains { $0.name == name } }

    private mutating func add(_ line: Data) throws(InputError) {
        // A script's optional header, as in -H "$EXTRA", is often empty.
        if line.isEmpty { return }
        let mark = line.firstIndex(of: UInt8(ascii: ":")) ?? line.firstIndex(of: UInt8(ascii: ";"))
        guard let mark, line[mark] == UInt8(ascii: ":") || line[mark...].trimmed.count == 1 else {
            // What follows the first word may be a secret.
            let start = String(decoding: line.prefix { $0.isTokenByte }, as: UTF8.self)
            throw InputError("the header that starts with \(start.quoted) has no colon; write 'Name: value'")
        }
        let name = Header.Name(String(decoding: line[..<mark], as: UTF8.self))
        let value = line[mark...].dropFirst()
        try Header(name, bytes: value).validate()
        if value.trimmed.isEmpty, line[mark] == UInt8(ascii: ":") {
            removed.append(name)
        } else {
            added.append(Header(name, bytes: value.trimmed))
        }
    }
}

/// A job's target, normalised and extended as curl does with a URL before it sends it.
struct CurlTarget {
    private var base: JobTarget.Base
    private var path: String
    private var query: String?
    /// The URL's "user:password", percent-decoded.
    private(set) var login: Data?

    init(_ text: String, keepsDotSegments: Bool = false) throws {
        var text = text
        if let (scheme, rest) = text.cut(at: ":"), rest.hasPrefix("//") {
            let authority = rest.utf8.dropFirst(2).prefix { !"/?#".utf8.contains($0) }
            if let at = authority.lastIndex(of: UInt8(ascii: "@")) {
                let written = authority[..<at]
                login = Data(written.percentDecoded + (written.contains(UInt8(ascii: ":")) ? "" : ":").utf8)
                text = scheme + "://" + String(decoding: rest.utf8[at...].dropFirst(), as: UTF8.self)
            }
        }
        let target = try JobTarget(parsing: text)
        let parts = target.path.cut(at: "?")
        base = target.base
        query = parts?.after
        path = (parts?.before ?? target.path).utf8.map { byte in
            byte < 0x80 ? String(Unicode.Scalar(byte)) : "%" + [byte].hex
        }.joined()
        if !keepsDotSegments {
            // The host is a placeholder. "/." stops a path that starts with two slashes from being read as a host.
            path = try RawURL("http://host/").resolving("/." + path).path
        }
    }

    var target: JobTarget { JobTarget(base: base, path: path + (query.map { "?" + $0 } ?? "")) }

    /// For -T: a path that ends in a slash gets the file's name.
    mutating func addFileName(of file: String) {
        guard path.hasSuffix("/"), file != "-", file != "." else { return }
        let name = file.utf8.split { $0 == UInt8(ascii: "/") || $0 == UInt8(ascii: "\\") }.last
        path = Self.lowercasingEscapes(path + (name?.percentEncoded() ?? ""))
    }

    /// For -G and --url-query.
    mutating func addToQuery(_ data: Data) throws {
        let kept = data.prefix { $0 != UInt8(ascii: "#") }
        if kept.isEmpty { return }
        let addition = String(validating: kept, as: UTF8.self) ?? kept.percentEncoded { $0 < 0x80 }
        let start = query.map { $0.isEmpty || $0.hasSuffix("&") ? $0 : $0 + "&" } ?? ""
        query = start + Self.lowercasingEscapes(addition)
        try RawURL.validate(target: target.path)
    }

    /// curl writes the escapes of whatever it adds to a URL in lower case.
    private static func lowercasingEscapes(_ text: String) -> String {
        var bytes = Array(text.utf8)
        for index in bytes.indices.dropLast(2) where bytes[index] == UInt8(ascii: "%") {
            let digits = index + 1...index + 2
            guard bytes[digits].allSatisfy({ $0.hexValue != nil }) else { continue }
            for digit in digits { bytes[digit] = bytes[digit].asciiLowercased }
        }
        return String(decoding: bytes, as: UTF8.self)
    }
}
