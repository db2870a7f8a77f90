import FoundationEssentials

/// An error that a server described in a response's body.
public protocol ServerError: Error, Decodable {
    /// What the server said, for people.
    var message: String { get }
}

/// Why a request did not produce a result. Its description holds no header, path or query.
public struct RequestError: Error, CustomStringConvertible {
    /// The kinds of failure. Later releases may add more.
    public struct Kind: Hashable, Sendable, CustomStringConvertible {
        /// The kind's name.
        public let description: String

        /// The request cannot be sent as it is, such as for a line break in a header.
        public static let invalidRequest = Self(description: "invalid request")
        /// DNS, connecting or the TLS handshake failed.
        public static let offline = Self(description: "offline")
        /// The server's certificate does not verify.
        public static let untrusted = Self(description: "untrusted")
        /// A captive portal answers in the server's place.
        public static let portal = Self(description: "portal")
        /// The server's address is not public, and the request may only go to public ones.
        public static let forbiddenAddress = Self(description: "forbidden address")
        /// The connection was made, and then nothing moved for too long.
        public static let timedOut = Self(description: "timed out")
        /// The connection ended, or stopped making sense, before the response was complete.
        public static let connectionLost = Self(description: "connection lost")
        /// The redirects did not end.
        public static let tooManyRedirects = Self(description: "too many redirects")
        /// The request's credential is missing, damaged, refused, or not for this server.
        public static let loginNeeded = Self(description: "login needed")
        /// The response's status is not one that the request expects, or its own validation refused it.
        public static let unexpectedResponse = Self(description: "unexpected response")
        /// The response's body could not be decoded.
        public static let decoding = Self(description: "decoding")
        /// The response's body is over the limit.
        public static let tooLarge = Self(description: "too large")
        /// Something on this machine failed, such as a disk, a storage or a certificate's file.
        public static let local = Self(description: "local")
        /// The queue could not do what it was asked: it is full, closed or out of reach, or the job does not allow it.
        public static let queue = Self(description: "queue")
        /// A queued request ended undelivered, other than by the server's refusal. Its ticket's status says why.
        public static let undelivered = Self(description: "undelivered")
    }

    /// A more specific cause than the kind, for failures that the queue or the gateway handles differently.
    package enum Cause: Sendable {
        /// The server refused the client's certificate, or the lack of one.
        case clientCertificate
        /// The proxy is out of reach, or refused to carry the request.
        case proxy
        /// The response was aborted for being too slow; see `TransferOptions.cutsSlowResponse`.
        case tooSlow
        /// The server answered, with a head that is over the limit.
        case headTooLarge
        /// The credential's token endpoint gave neither a token nor a refusal. The server itself was not tried.
        case tokenEndpoint
        /// The task was cancelled before the request's turn came; see `TransferOptions.reportsUnsentCancellation`.
        case cancelled
        /// The link is metered or over its budget, and does not permit the request; see `TransferOptions.linkUse`.
        case link
        /// The caller's limit on the whole call has passed.
        case deadline
    }

    /// What went wrong.
    public var kind: Kind
    /// The request, once it had been built.
    public var request: RawRequest?
    /// The response, if there was one.
    public var response: RawResponse?
    /// The error in the response's body, if the request said how to read it.
    public var serverError: (any ServerError)?
    /// Whether the server may have seen the request. If not, sending it again cannot repeat its effect.
    public var mayHaveBeenSent: Bool
    /// The cause, in a few words.
    public var message: String
    package var cause: Cause?
    /// If a metered link's budget has no room for all of the request and its response, how long until it may have.
    package var budgetWait: Duration?

    /// Makes an error, as a transport or middleware does.
    public init(_ kind: Kind, _ message: String, request: RawRequest? = nil, mayHaveBeenSent: Bool = false) {
        self.kind = kind
        self.message = message
        self.request = request
        self.mayHaveBeenSent = mayHaveBeenSent
    }

    /// The method, the server and the cause.
    public var description: String { request.map { "\($0.method) \($0.url.origin): \(message)" } ?? message }

    /// Whether the server was unreachable, or its response never arrived complete.
    package var isOutOfReach: Bool { [.offline, .untrusted, .portal, .timedOut, .connectionLost].contains(kind) }
}

/// Invalid input, such as a URL, an option or a file. The message says what is wrong, and holds no secret.
package struct InputError: Error, Equatable, CustomStringConvertible {
    package let description: String

    package init(_ description: String) { self.description = description }
}

// Foundation describes any other error as its type and a number.
extension RequestError: LocalizedError {
    /// The same as ``description``.
    public var errorDescription: String? { description }
    /// The same as ``description``, also in a program that does not import Foundation.
    public var localizedDescription: String { description }
}

extension InputError: LocalizedError {
    package var errorDescription: String? { description }
}

extension JSON.SyntaxError: LocalizedError {
    /// The same as ``description``.
    public var errorDescription: String? { description }
}
