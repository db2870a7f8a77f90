import FoundationEssentials
import Glibc
import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import NetQueueWire

/// Turns curl's options and the job options into the request that curl would have sent.
@MainActor
struct CurlRequest {
    private(set) var job: Submission
    /// What was given but will not be sent.
    private(set) var warnings: [String] = []

    private let arguments: Arguments
    private let custom: CurlHeaders
    private var url: CurlTarget

    init(_ arguments: Arguments) async throws {
        self.arguments = arguments
        url = try CurlTarget(arguments.operands.first ?? "", keepsDotSegments: arguments.has(.pathAsIs))
        custom = try CurlHeaders(arguments.bytes(.header))
        job = Submission(.get, url.target, headers: Headers(custom.written))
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
        try checkHeaders()
    }

    private mutating func readJobOptions() throws {
        if let key = arguments[.key], Self.namesPrivateKey(key) {
            throw InputError("--key is the Idempotency-Key here; for a private key, \(Option.clientCertificateAdvice)")
        }
        job.options = try JobOptions(takingFrom: &job.headers)
        for (flag, value) in arguments.given where Option.jobOptions.contains(flag) {
            guard let option = JobOption(rawValue: flag.name) else { continue }
            let text = option.isSwitch ? "true" : String(decoding: value, as: UTF8.self)
            try job.options.set(option, to: text, named: flag.flag)
        }
        job.options.key = job.options.key ?? NewJob.makeKey(at: Date())
        try job.options.validate()
    }

    /// To curl, --key is a PEM file. Taken for an idempotency key, it would make one job of every run.
    private static func namesPrivateKey(_ path: String) -> Bool {
        guard let start = try? File(path, flags: O_RDONLY | O_NONBLOCK).read(at: 0, count: 16 << 10) else {
            return false
        }
        return String(decoding: start, as: UTF8.self).contains("PRIVATE KEY-----")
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
            try builder.append(contentsOf: Input(path == "." ? "-" : path))
            (job.method, job.body) = (.put, builder.body)
            url.addFileName(of: path)
        } else if !forms.isEmpty {
            try use(form: forms.map { try FormField($0.value, isLiteral: $0.option == .formString) })
        } else if let data = try CurlData.body(from: arguments) {
            try await use(data: data)
        }
    }

    private mutating func use(form fields: [FormField]) throws {
        warnings += fields.filter(\.hasDroppedText).map {
            "-F dropped what follows a semicolon in \($0.name.quoted), as curl does; --form-string keeps it"
        }
        let form = try Multipart(fields, type: job.headers[.contentType], key: job.options.key ?? "")
        (job.method, job.body) = (.post, form.body)
        job.headers[.contentType] = custom.removed.contains(.contentType) ? nil : form.contentType
    }

    private mutating func use(data: RawBody) async throws {
        if arguments.has(.jsonBody) {
            offer(.contentType, "application/json")
            offer(.accept, "application/json")
        }
        guard arguments.has(.get) else {
            (job.method, job.body) = (.post, data)
            return offer(.contentType, "application/x-www-form-urlencoded")
        }
        try await addToQuery(data, for: "-G")
    }

    private mutating func addToQuery(_ data: RawBody, for flag: String) async throws {
        guard data.length ?? 0 <= Limits.target else {
            throw InputError("with \(flag) the data is over the target's limit of \(Limits.target.asByteSize)")
        }
        try url.addToQuery(await data.collect(upTo: Limits.target))
    }

    private mutating func addHeaders() throws {
        if let token = arguments[.oauth2Bearer] { offer(.authorization, "Bearer " + token) }
        if let range = arguments[.range] {
            guard job.body.length == 0 else { throw InputError("-r is for a request without a body") }
            offer("Range", "bytes=" + range + (range.contains("-") ? "" : "-"))
        }
        if arguments.has(.compressed) { askForCompression() }
        if let login = try login() { offer(.authorization, "Basic " + login.base64EncodedString()) }
        offer(.userAgent, arguments[.userAgent] ?? "netqueue/\(netqueueVersion)")
        offer(.accept, "*/*")
        // curl's ";auto" is about the redirects that it follows, and is never sent.
        let referer = arguments[.referer] ?? ""
        offer("Referer", referer.hasSuffix(";auto") ? String(referer.dropLast(";auto".count)) : referer)

        let written = arguments.all(.cookie).filter { $0.contains("=") }.joined(separator: ";")
        let pairs = try cookiesFromFiles() + (written.isEmpty || custom.mentions(.cookie) ? [] : [written])
        if !pairs.isEmpty { job.headers = Headers([Header(.cookie, pairs.joined(separator: "; "))] + job.headers) }
    }

    /// A browser's "copy as cURL" also offers br and zstd, in which the body could not be decoded.
    private mutating func askForCompression() {
        offer(.acceptEncoding, "deflate, gzip")
        guard let offered = job.headers[.acceptEncoding]?.fields(separatedBy: ",").map(\.trimmed) else { return }
        let usable = offered.filter {
            ["gzip", "x-gzip", "deflate", "identity"].contains(($0.cut(at: ";")?.before ?? $0).trimmed.lowercased())
        }
        if usable != offered { job.headers[.acceptEncoding] = usable.isEmpty ? nil : usable.joined(separator: ", ") }
    }

    /// Adds a header unless it is empty, is there already, or -H has spoken.
    private mutating func offer(_ name: Header.Name, _ value: String) {
        if !value.isEmpty, !custom.mentions(name), !job.headers.contains(name) { job.headers[name] = value }
    }

    private func login() throws -> Data? {
        guard let user = arguments.bytes(.user).last else { return url.login }
        if user.contains(UInt8(ascii: ":")) { return user }
        guard Input.isTerminal else { throw InputError("-u needs USER:PASSWORD when there is no terminal to ask at") }
        return user + Data((":" + Input.secret(prompt: "Password: ")).utf8)
    }

    private func cookiesFromFiles() throws -> [String] {
        let paths = arguments.all(.cookie).filter { !$0.isEmpty && !$0.contains("=") }
        if paths.isEmpty { return [] }
        guard case .origin(let origin) = job.target.base else {
            throw InputError("-b FILE needs a URL to match cookies against; for an upstream, use a cookies credential")
        }
        var file = CookieFile()
        for path in paths {
            for line in try Input(path).lines() { file.add(line: line.text, now: Date()) }
        }
        return file.pairs(for: RawURL(origin: origin, target: job.target.path))
    }

    private mutating func checkHeaders() throws {
        for header in job.headers { try header.validate() }
        if job.headers.contains(.host) { warnings.append("-H cannot set Host; it is always the target's") }
        job.headers.removeHopByHop()
    }
}
