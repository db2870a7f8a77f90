/// One setting. The same parts configure a client, a family of endpoints or one request, and the nearest wins.
///
/// A part of your own is made of others:
///
///     struct Page: RequestPart {
///         let number: Int
///
///         var parts: Parts {
///             Query("page", number)
///             Query("per_page", 50)
///         }
///     }
public protocol RequestPart: Sendable {
    /// The settings that this part applies.
    @RequestBuilder var parts: Parts { get }
}

/// Any number of parts, in order.
public struct Parts: RequestPart {
    typealias SettingsChange = @Sendable (inout RequestSettings) throws -> Void

    fileprivate var changes: [SettingsChange] = []

    /// No parts.
    public init() {}

    /// Collects parts. An error thrown here is reported when they are used.
    public init(@RequestBuilder _ build: () throws -> Parts) {
        do {
            self = try build()
        } catch {
            changes = [{ _ in throw error }]
        }
    }

    private init(changes: [SettingsChange]) { self.changes = changes }

    static func change(_ change: @escaping SettingsChange) -> Parts { Parts(changes: [change]) }

    /// These parts.
    public var parts: Parts { return self }

    /// These parts, followed by `nearer` in a new layer, so that it overrides them.
    func overridden(by nearer: Parts) -> Parts {
        if changes.isEmpty { return nearer }
        if nearer.changes.isEmpty { return self }
        return Parts(changes: changes + [{ $0.endLayer() }] + nearer.changes)
    }

    func apply(to settings: inout RequestSettings) throws {
        for change in changes { try change(&settings) }
        settings.endLayer()
    }
}

/// Lets a block list parts, with `if`, `switch` and `for`.
@resultBuilder
public enum RequestBuilder {
    /// Takes one part.
    public static func buildExpression(_ part: some RequestPart) -> Parts { part.parts }
    /// Takes the lines of a block.
    public static func buildBlock(_ lines: Parts...) -> Parts { buildArray(lines) }
    /// Takes an `if` without an `else`.
    public static func buildOptional(_ parts: Parts?) -> Parts { parts ?? Parts() }
    /// Takes the first branch.
    public static func buildEither(first parts: Parts) -> Parts { parts }
    /// Takes the second branch.
    public static func buildEither(second parts: Parts) -> Parts { parts }

    /// Takes the iterations of a `for`.
    public static func buildArray(_ iterations: [Parts]) -> Parts {
        iterations.reduce(into: Parts()) { $0.changes += $1.changes }
    }
}
