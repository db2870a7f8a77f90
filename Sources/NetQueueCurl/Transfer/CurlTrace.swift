import NetQueueCore

/// Parses what libcurl reports only to its debug callback: TLS alerts, how an HTTP/2 stream ended, and the proxy it
/// chose. ``CurlTransfer`` gets its proof that a server did not act from here.
///
/// The wording is no part of libcurl's interface, so `make test-libraries` checks it against several versions. A line
/// that is not recognised proves nothing, and leaves the request as one that the server may have acted on.
struct CurlTrace {
    /// The lines of libcurl's debug text that are recognised.
    enum Line: Equatable {
        case proxyFromEnvironment(String)
        case certificateRequested
        /// The alert's bytes follow in the next call.
        case alertReceived
        case streamOpened(Int)
        case streamRefused
        case streamClosedCleanly
        case goAway(lastStream: Int, code: Int)
        case downgraded
        /// libcurl is about to send the request again by itself.
        case retrying
        case socketWriteFailed
        case tlsWriteFailed
        case closedWithoutNotify
    }

    private static let refusedStreamCode = 7
    private static let http1RequiredCode = 13
    /// A RST_STREAM frame's 13 bytes, and the most that an AEAD cipher adds. A DATA frame beside it would not fit.
    private static let maxLoneResetRecord = 13 + 24
    private static let handshakeFailure: UInt8 = 40
    /// The alerts that object to a certificate (RFC 8446, section 6.2).
    private static let certificateAlerts: [UInt8: String] = [
        42: "bad certificate", 43: "unsupported certificate", 44: "certificate revoked", 45: "certificate expired",
        46: "certificate unknown", 48: "unknown CA", 49: "access denied", 51: "its signature does not verify",
        116: "certificate required",
    ]

    private(set) var stream: Int?
    private(set) var hasStreamClosedCleanly = false
    private(set) var wasClosedWithoutNotify = false
    private(set) var goAway: (lastStream: Int, code: Int)?
    private(set) var alert: UInt8?
    private var wasCertificateRequested = false
    private var isAlertNext = false
    private var isStreamRefused = false
    private var isDowngraded = false
    private var lastRecordSize = 0

    /// Whether the stream closed cleanly, by a TLS record too small to have held any of the body as well.
    var hasResetComeAlone: Bool { hasStreamClosedCleanly && lastRecordSize <= Self.maxLoneResetRecord }

    /// Whether the server has asked for HTTP/1.1, for this request or for those after it.
    var asksForHTTP1: Bool { isDowngraded || goAway?.code == Self.http1RequiredCode }

    /// Why the server rejected the client's certificate, if it did.
    var certificateRejection: String? {
        guard wasCertificateRequested, let alert else { return nil }
        // TLS 1.2 has no alert of its own for a missing certificate (RFC 5246, section 7.4.6).
        return alert == Self.handshakeFailure ? "handshake failure" : Self.certificateAlerts[alert]
    }

    /// The proof, if there is any, that the server did not act.
    var refusal: SendHistory.Refusal? {
        if certificateRejection != nil { return .clientCertificate }
        if let goAway, goAway.lastStream < stream ?? 1 { return asksForHTTP1 ? .http1Required : .goAwayBelowStream }
        if isStreamRefused { return .streamRefused }
        // libcurl also downgrades after a GOAWAY that covers the stream, which the server may have acted on.
        return isDowngraded && goAway == nil ? .http1Required : nil
    }

    mutating func record(_ line: Line) {
        switch line {
        case .certificateRequested: wasCertificateRequested = true
        case .alertReceived: isAlertNext = true
        case .streamOpened(let id): stream = id
        case .streamRefused: isStreamRefused = true
        case .streamClosedCleanly: hasStreamClosedCleanly = true
        case .goAway(let lastStream, let code): goAway = (lastStream, code)
        case .downgraded: isDowngraded = true
        case .closedWithoutNotify: wasClosedWithoutNotify = true
        case .proxyFromEnvironment, .retrying, .socketWriteFailed, .tlsWriteFailed: break
        }
    }

    /// Takes a message of the TLS protocol. An alert is a level and a description. A record's header is a type (23 for
    /// application data), a version and a size.
    mutating func record(tlsMessage bytes: UnsafeRawBufferPointer) {
        if exchange(&isAlertNext, with: false), bytes.count == 2, alert == nil { alert = bytes[1] }
        if bytes.count == 5, bytes[0] == 23 { lastRecordSize = Int(bytes[3]) << 8 | Int(bytes[4]) }
    }

    /// Takes HTTP/2 frames that libcurl did not get to read. Bytes that are not whole frames are ignored.
    mutating func record(unreadFrames bytes: [UInt8]) {
        func number(_ field: ArraySlice<UInt8>) -> Int { field.reduce(0) { $0 << 8 | Int($1) } }
        var found = self
        var rest = bytes[...]
        // RFC 9113, section 4.1: three bytes of length, the type, the flags, and four bytes of stream.
        while rest.count >= 9, rest.count >= 9 + number(rest.prefix(3)) {
            let payload = rest.dropFirst(9).prefix(number(rest.prefix(3)))
            let isOurs = number(rest.dropFirst(5).prefix(4)) == stream
            switch rest[rest.startIndex + 3] {
            case 1 where isOurs:  // HEADERS
                // The server had begun to answer.
                return
            case 3 where isOurs:  // RST_STREAM
                if number(payload) == Self.refusedStreamCode { found.record(.streamRefused) }
                if number(payload) == Self.http1RequiredCode { found.record(.downgraded) }
            case 7 where payload.count >= 8:  // GOAWAY
                found.record(
                    .goAway(lastStream: number(payload.prefix(4)), code: number(payload.dropFirst(4).prefix(4))))
            default:
                break
            }
            rest = rest.dropFirst(9 + payload.count)
        }
        if rest.isEmpty { self = found }
    }
}

extension CurlTrace.Line {
    /// Matches only at the start of a line, since other lines quote text that a server or a request controls.
    init?(_ text: UnsafeRawBufferPointer) {
        func begins(_ start: StaticString, after skipped: Int = 0) -> Bool {
            start.withUTF8Buffer { text.dropFirst(skipped).starts(with: $0) }
        }
        func ends(_ end: String) -> Bool { text.trimmed.reversed().starts(with: end.utf8.reversed()) }
        var numbers: [Int] { text.split { !$0.isDigit }.compactMap { Int(digits: $0) } }
        var string: String { String(decoding: text, as: UTF8.self) }

        if begins("TLSv1.") {
            if begins(" (IN), TLS handshake, Request CERT", after: 7) {
                self = .certificateRequested
            } else if begins(" (IN), TLS alert", after: 7) {
                self = .alertReceived
            } else {
                return nil
            }
        } else if begins("Using Stream ID: "), let id = numbers.first {
            self = .streamOpened(id)
        } else if begins("[HTTP/2] ["), let rest = string.cut(at: " ")?.after.cut(at: " ")?.after,
            rest.hasPrefix("OPENED stream"), let id = numbers.dropFirst().first
        {
            self = .streamOpened(id)
        } else if begins("received GOAWAY") || begins("recveived GOAWAY"), numbers.count == 2 {
            // The misspelling is libcurl 7.88's.
            self = .goAway(lastStream: numbers[1], code: numbers[0])
        } else if begins("REFUSED_STREAM")
            || begins("HTTP/2 stream ") && ends("refused by server, try again on a new connection")
        {
            self = .streamRefused
        } else if begins("stream "), ends(" closed") {
            self = .streamClosedCleanly
        } else if begins("Downgrades to HTTP/1.1") {
            self = .downgraded
        } else if begins("Connection died, retrying") {
            self = .retrying
        } else if begins("Send failure") {
            self = .socketWriteFailed
        } else if begins("OpenSSL SSL_write") {
            self = .tlsWriteFailed
        } else if begins("OpenSSL SSL_read"), text.firstRange(of: "unexpected eof".utf8) != nil {
            self = .closedWithoutNotify
        } else if begins("Uses proxy env variable "), !begins("Uses proxy env variable no_proxy"),
            !begins("Uses proxy env variable NO_PROXY"), let quoted = string.trimmed.cut(at: "'")?.after
        {
            self = .proxyFromEnvironment(String(quoted.dropLast()))
        } else {
            return nil
        }
    }
}
