import FoundationEssentials
import NetQueueCore
import NetQueueCredentials
import NetQueueHTTPServer

// An AWS SDK signs its request for the gateway's address and for the present time, so the upstream would refuse it.
// Where the upstream has a credential of its own, the gateway takes the SDK's signature off before the cache or the
// queue sees the request, and each attempt is signed anew.

extension Gateway {
    /// Whether the request has an AWS signature that the upstream's credential replaces.
    func replacesAWSSignature(of request: ServerRequest) -> Bool {
        guard let name = upstream.credential, AWSSignature.isPresent(in: request.headers, target: request.target),
            callers.knownCaller(request.headers)?.identity?.name == name
        else { return false }
        // A credential that is yet to be set counts too, so that the jobs which wait for it can then be sent.
        return [nil, .awsSigV4].contains(dependencies.relay.credentials[name]?.kind)
    }

    /// Makes the body of an SDK's write plain and replayable, as a new signature needs it to be.
    func prepareForSigning(_ write: inout RawRequest) async throws {
        let codings = write.headers[.contentEncoding]?.fields(separatedBy: ",").map(\.trimmed) ?? []
        let otherCodings = codings.filter { !$0.equalsIgnoringCase("aws-chunked") }
        let declaredLength = exchange(&write.headers["X-Amz-Decoded-Content-Length"], with: nil)
        // Some SDKs give the decoded length and leave out the coding.
        guard otherCodings != codings || declaredLength != nil else {
            write.body = try await RewindableUpload.wrap(write.body, in: dependencies.scratchFolder)
            return
        }

        // This receives the whole body, as it must: the checksum in the trailer has to go out as a header.
        let decoder = AWSChunkedDecoder(write.body)
        write.body = try await RewindableUpload.wrap(RawBody(stream: decoder), in: dependencies.scratchFolder)
        if let declaredLength, Int(digits: declaredLength.utf8) != write.body.length {
            throw HTTPProblem(status: 400, detail: "the body's length is not its X-Amz-Decoded-Content-Length")
        }
        write.headers[.contentEncoding] = otherCodings.isEmpty ? nil : otherCodings.joined(separator: ", ")
        write.headers["X-Amz-Trailer"] = nil
        for checksum in await decoder.checksums { write.headers[checksum.name] = checksum.value }
    }
}

extension ServerRequest {
    /// Whether this starts or continues an S3 multipart upload that the caller drives itself. Such a write cannot be
    /// queued, since the caller needs the upload's id or the part's `ETag` from the answer. An abort can be.
    var isStepOfMultipartUpload: Bool {
        guard method != .delete, let query = target.cut(at: "?")?.after else { return false }
        return query.fields(separatedBy: "&").contains {
            ["uploads", "uploadId"].contains($0.cut(at: "=")?.before ?? $0)
        }
    }
}

/// Decodes the content coding `aws-chunked`: HTTP's chunked framing, with a signature on each chunk or a checksum in
/// the trailer. The chunks' signatures depend on the request's, so they cannot outlast it.
private actor AWSChunkedDecoder: BodyStream {
    private static let maxLineLength = 4096
    private static let maxTrailerLines = 16
    private static let malformed = HTTPProblem(status: 400, detail: "the body is not valid aws-chunked")

    /// The trailer's `x-amz-checksum-…` lines, once the body has been read.
    private(set) var checksums: [Header] = []

    private var source: RawBody.AsyncIterator
    private var unread = Data()
    /// The bytes that the current chunk still has. Nil before the first chunk.
    private var remaining: Int?
    private var hasEnded = false

    init(_ body: RawBody) { source = body.makeAsyncIterator() }

    /// Decodes all that has arrived, so that small chunks do not each cost a write.
    func read() async throws -> Data? {
        var decoded = Data()
        while !hasEnded, decoded.isEmpty || !unread.isEmpty, decoded.count < 256 << 10 {
            guard let remaining, remaining > 0 else {
                try await startChunk()
                continue
            }
            guard try await fill() else { throw Self.malformed }
            let piece = unread.prefix(remaining)
            unread = unread.dropFirst(piece.count)
            self.remaining = remaining - piece.count
            decoded.append(piece)
        }
        return decoded.isEmpty ? nil : decoded
    }

    private func startChunk() async throws {
        if remaining != nil, try await line()?.isEmpty != true { throw Self.malformed }
        guard let digits = try await line()?.prefix(while: { $0 != UInt8(ascii: ";") }),
            let size = Int(String(decoding: digits, as: UTF8.self), radix: 16), size >= 0
        else { throw Self.malformed }
        remaining = size
        if size == 0 { try await readTrailer() }
    }

    private func readTrailer() async throws {
        for _ in 0..<Self.maxTrailerLines {
            guard let line = try await line() else {
                hasEnded = true
                return
            }
            if let header = Header(line: line), header.name.hasPrefix("X-Amz-Checksum-") { checksums.append(header) }
        }
        throw Self.malformed
    }

    /// The next line without its ending, or nil at the end of the body.
    private func line() async throws -> Data? {
        var line = Data()
        while try await fill() {
            let piece = unread.prefix(Self.maxLineLength).prefix { $0 != UInt8(ascii: "\n") }
            line.append(piece)
            guard line.count < Self.maxLineLength else { throw Self.malformed }
            let isComplete = piece.count < unread.count
            unread = unread.dropFirst(piece.count + 1)
            if isComplete { return line.trimmed }
        }
        return line.isEmpty ? nil : line.trimmed
    }

    /// Waits until there are unread bytes. Returns false at the end of the body.
    private func fill() async throws -> Bool {
        while unread.isEmpty {
            var iterator = source
            let chunk = try await iterator.next()
            source = iterator
            guard let chunk else { return false }
            unread = chunk
        }
        return true
    }
}
