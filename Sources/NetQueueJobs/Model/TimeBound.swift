import FoundationEssentials
import NetQueueCore

/// One end of the span of time that a filter selects: a time, or how long before now.
package enum TimeBound: Equatable, Sendable, CustomStringConvertible {
    case ago(Duration)
    case at(Date)

    /// Reads "6h" or "2026-01-31T09:00:00Z".
    package init(parsing text: String) throws(InputError) {
        // Only a date has a dash after its first character.
        self = text.trimmed.dropFirst().contains("-") ? .at(try RFC3339.parse(text)) : .ago(try Duration(parsing: text))
    }

    package var description: String {
        switch self {
        case .ago(let duration): duration.exactText
        case .at(let date): RFC3339.format(date)
        }
    }

    func date(now: Date) -> Date {
        switch self {
        case .ago(let duration): now - duration.seconds
        case .at(let date): date
        }
    }
}
