import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

/// Prints a response for send and fetch, as curl's -o, -O, -i, -I, -D, -f, -v, -w and --compressed ask.
@MainActor
final class CurlOutput {
    /// The file of -o or -O. Nil for standard output.
    let path: String?
    private(set) var summary: TransferSummary

    private let arguments: Arguments
    private let writeOut: WriteOut?
    private let start = ContinuousClock.now
    /// The status line and headers of each response so far, as they are printed.
    private var heads: [Data] = []

    /// Throws if an output file is not writable, so that the command fails before anything is sent.
    init(_ arguments: Arguments, for request: NewJob) throws {
        self.arguments = arguments
        path = try Self.path(arguments, target: request.target)
        writeOut = try arguments[.writeOut].map(WriteOut.init)
        for file in [path, arguments[.dumpHeader]] {
            if let file, arguments.has(.createFolders) { try Files.createFolder(Files.folder(of: file), mode: 0o750) }
            try Output.checkWritable(file)
        }
        summary = TransferSummary(
            method: request.method, url: arguments.operands.first ?? "", effectiveURL: request.target.description,
            referer: request.headers["Referer"], file: path, uploaded: request.body.length ?? 0)
        trace(request)
    }

    /// Whether an option was given that needs a response to print.
    var needsResponse: Bool {
        [.include, .dumpHeader].contains(where: arguments.has) || writeOut?.needsResponse == true
    }

    /// Whether the body is discarded, in which case truncation does not matter.
    var discardsBody: Bool { arguments.has(.head) || path == "/dev/null" }

    /// The file of -o or -O, if it is a regular one that gets the body's bytes as they are and nothing else.
    var plainFile: String? {
        [.include, .head, .compressed].contains(where: arguments.has) ? nil : replaceableFile
    }

    /// Whether another response can be printed in place of one of whose body this many bytes were printed.
    var canPrintAgain: @Sendable (Int) -> Bool {
        let isReversible = replaceableFile != nil || discardsBody
        return { [printsHead = arguments.has(.include)] in isReversible || ($0 == 0 && !printsHead) }
    }

    private var replaceableFile: String? { path.flatMap { ReplacementFile.replaceablePath($0) == nil ? nil : $0 } }

    /// Runs the transfer, and then prints the text of -w whether it succeeded or not.
    func withWriteOut(_ transfer: @MainActor () async throws -> Void) async throws {
        do {
            try await transfer()
        } catch  where !(error is OutputClosed) {
            summary.failure = CommandError(error)
        }
        summary.time = start.duration(to: .now)
        if let failure = summary.failure {
            // A failure to print must not hide the transfer's error.
            try? writeOut?.print(summary)
            throw failure
        }
        try writeOut?.print(summary)
    }

    /// Records a response's status and headers. Call it for each redirect, and before ``print(_:hasFailed:)``.
    func received(status: Int, headers: Headers, from url: String) {
        var head = Array("HTTP/1.1 \(status)\r\n".utf8)
        for header in headers {
            header.appendLine(to: &head)
            head += "\r\n".utf8
        }
        head += "\r\n".utf8
        heads.append(Data(head))
        summary.status = status
        summary.headers = headers
        summary.effectiveURL = url
        summary.headSize += head.count
        summary.timeToHead = start.duration(to: .now)
        trace("<", "HTTP/1.1 \(status)", headers)
    }

    func redirected(to request: NewJob) {
        summary.redirects += 1
        trace(request)
    }

    /// Writes the file of -D.
    func dumpHeads() async throws {
        guard let file = arguments[.dumpHeader] else { return }
        try await Output.writing(to: file) { try await $0.write(body: RawBody(Data(heads.joined()))) }
    }

    /// Prints the last response. `hasFailed` is whether -f applies.
    func print(_ response: RawResponse, hasFailed: Bool) async throws {
        try await dumpHeads()
        let isHeadOnly = arguments.has(.head)
        let lastFailOption = arguments.given.last { [.fail, .failWithBody].contains($0.option) }?.option
        let isRefused = hasFailed && lastFailOption == .fail
        if isRefused, !isHeadOnly || path != nil { return }
        // A 304 means that the caller's copy is current. That is usually the output file, so it is left alone.
        if response.status == 304, !isHeadOnly, !arguments.has(.include) { return }
        let body = isHeadOnly ? RawBody.empty : try await decodedBody(of: response)
        try await Output.writing(to: path) { output in
            let shown = isHeadOnly ? heads : arguments.has(.include) ? heads.suffix(1) : []
            try await output.write(body: RawBody(Data(shown.joined())))
            try await output.write(body: body, meter: ProgressMeter("Receiving", unless: arguments.hidesProgress)) {
                summary.downloaded = $0
            }
        }
    }

    /// Saves a successful response to ``plainFile``, after any bytes that an earlier fetch has left.
    func save(_ answer: ResumingDownload.Answer, to file: DownloadFile) async throws {
        try await dumpHeads()
        let meter = ProgressMeter("Receiving", unless: arguments.hidesProgress)
        defer { meter?.clear() }
        _ = try await DownloadFile.save(answer, to: file) { done, _ in
            summary.downloaded = done - answer.offset
            meter?.show(summary.downloaded, of: answer.response.body.length)
        }
    }

    private func decodedBody(of response: RawResponse) async throws -> RawBody {
        guard arguments.has(.compressed) else { return response.body }
        let request = RawRequest(.get, RawURL(origin: Origin(isSecure: false, host: "netqueue"), target: "/"))
        let decoded = try await Decompression().send(request, next: FixedResponseTransport(response: response))
        if let coding = decoded.headers[.contentEncoding], !["", "identity"].contains(coding.lowercased()),
            response.body.length != 0
        {
            throw CommandError(.failed, "--compressed cannot decode this response, whose coding is \(coding.quoted)")
        }
        return decoded.body
    }

    private func trace(_ request: NewJob) {
        trace(">", "\(request.method) \(request.target.description.maskingQuery)", request.headers)
    }

    private func trace(_ mark: String, _ startLine: String, _ headers: Headers) {
        guard arguments.has(.verbose) else { return }
        for line in [startLine] + headers.map({ "\($0.name.rawValue): \($0.masked.value)" }) {
            Output.error.note("\(mark, .faint) \(line)")
        }
    }

    private static func path(_ arguments: Arguments, target: JobTarget) throws -> String? {
        var name = arguments[.output]
        if name == nil, arguments.has(.remoteName) {
            name = (target.path.cut(at: "?")?.before ?? target.path).fields(separatedBy: "/").last
            if name == "" { throw InputError("-O needs a target that ends in a file's name") }
        }
        guard let name, name != "-" else { return nil }
        return arguments[.outputFolder].map { "\($0)/\(name)" } ?? name
    }
}

/// A transport that returns a response that has already arrived, so that ``Decompression`` can be run on it.
private struct FixedResponseTransport: Transport {
    let response: RawResponse

    func send(_ request: RawRequest) -> RawResponse { response }
}
