import FoundationEssentials

/// Says what a server's answer means to a queue, where its status alone would mislead.
///
///     let client = try Client("https://shop.example/api") {
///         AnswerRule(status: 200, json: ["/ok": false], means: .retry)
///         AnswerRule(headers: ["Location": "/login"], means: .login)
///     }
///
/// The first rule that matches decides. All conditions of a rule must hold, and it needs at least one.
public struct AnswerRule: Hashable, Sendable {
    /// What an answer means. Later releases may add more.
    public struct Meaning: Hashable, Sendable, CustomStringConvertible {
        package enum Kind: String, CaseIterable, Sendable {
            case delivered, retry, rejected, login, offline, pause
        }

        package let kind: Kind

        package init(_ kind: Kind) { self.kind = kind }

        /// The meaning's name, as the daemon's configuration spells it.
        public var description: String { kind.rawValue }

        /// The server accepted the request.
        public static let delivered = Self(.delivered)
        /// The attempt is spent, and another follows after a backoff.
        public static let retry = Self(.retry)
        /// The job fails, and keeps its body.
        public static let rejected = Self(.rejected)
        /// The login has expired, as with a 401.
        public static let login = Self(.login)
        /// The server did not act. The job waits without spending an attempt.
        public static let offline = Self(.offline)
        /// The destination is paused, and the job waits until it is resumed.
        public static let pause = Self(.pause)
    }

    /// How much of the decoded body a rule sees.
    package static let bodyLimit = 1 << 20

    package let means: Meaning.Kind
    /// What `show` and the log call the rule, such as "upstream.shop.answer #1".
    package var name = ""
    private let statuses: [Int]
    private let json: [String: JSON]
    private let body: Data?
    private let headers: Headers

    /// Makes a rule for any of several statuses, or for every status if there are none.
    ///
    /// - Parameters:
    ///   - status: The answer has one of these statuses.
    ///   - json: The body is JSON, and the value at each JSON Pointer equals the one given.
    ///   - body: The body contains this text.
    ///   - headers: The value of each of these headers contains the text given.
    ///   - means: What such an answer means.
    public init(
        status: [Int] = [], json: [String: JSON] = [:], body: String? = nil, headers: Headers = [:], means: Meaning
    ) {
        statuses = status
        self.json = json
        self.body = body.map { Data($0.utf8) }
        self.headers = headers
        self.means = means.kind
    }

    /// Makes a rule for one status.
    public init(status: Int, json: [String: JSON] = [:], body: String? = nil, headers: Headers = [:], means: Meaning) {
        self.init(status: [status], json: json, body: body, headers: headers, means: means)
    }

    /// Throws for a rule that would match every answer, or none.
    package func validate() throws(InputError) {
        guard !statuses.isEmpty || !headers.isEmpty || needsBody else {
            throw InputError("an answer rule needs at least one of status, json, body and headers")
        }
        if let status = statuses.first(where: { !(200...599).contains($0) }) {
            throw InputError("an answer rule's status must be from 200 to 599, not \(status)")
        }
        guard body?.isEmpty != true else { throw InputError("an answer rule's body is empty, so it says nothing") }
        for pointer in json.keys { try JSON.validate(pointer: pointer) }
        for header in headers { try header.validate() }
    }

    var needsBody: Bool { body != nil || !json.isEmpty }

    /// Whether the conditions on the status and the headers hold.
    func matchesHead(of response: RawResponse) -> Bool {
        guard statuses.isEmpty || statuses.contains(response.status) else { return false }
        return headers.allSatisfy { wanted in
            response.headers.values(of: wanted.name).contains { wanted.value.isEmpty || $0.contains(wanted.value) }
        }
    }

    /// Whether the document has nothing at one of the rule's pointers.
    func lacksValue(in document: JSON) -> Bool { json.keys.contains { document.value(atPointer: $0) == nil } }

    /// Whether the conditions on the body hold. `document` is that body as JSON, if it is JSON.
    func matches(body decoded: Data, document: () -> JSON?) -> Bool {
        if let body, decoded.firstRange(of: body) == nil { return false }
        return json.allSatisfy { document()?.value(atPointer: $0.key)?.hasValue(of: $0.value) == true }
    }
}

extension JSON {
    /// Like `==`, except that numbers are compared by value, so that 1 equals 1.0.
    fileprivate func hasValue(of other: JSON) -> Bool {
        switch (self, other) {
        case (.number, .number):
            if let int, let otherInt = other.int { int == otherInt } else { double == other.double }
        case (.array(let left), .array(let right)):
            left.elementsEqual(right) { $0.hasValue(of: $1) }
        case (.object(let left), .object(let right)):
            left.count == right.count && left.allSatisfy { right[$0]?.hasValue(of: $1) == true }
        default:
            self == other
        }
    }
}

extension RawResponse {
    /// Whether the server wants a login: a 401, unless a rule says otherwise, or what a rule calls `login`.
    package var isUnauthorized: Bool { rule.map { $0.means == .login } ?? (status == 401) }

    /// Whether a rule says that the request failed, whatever the status.
    package var isFailureByRule: Bool { rule.map { $0.means != .delivered } ?? false }

    /// The status in words, with the rule that gave it its meaning.
    package var summary: String { Self.summary(status: status, rule: rule) }

    package static func summary(status: Int, rule: AnswerRule?) -> String {
        "the server answered \(status)" + (rule.map { ", which means \($0.means) by the rule \($0.name)" } ?? "")
    }
}
