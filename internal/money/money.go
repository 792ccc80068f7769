// Package money writes amounts for people. Providers count in a currency's smallest
// unit, so 5000 is 50.00 USD, but 5,000 JPY and 5.000 KWD.
package money

import (
	"slices"
	"strconv"
	"strings"
)

// Stripe counts every currency in hundredths, except these. outbox.format_money has the same lists.
var (
	wholeUnits  = strings.Fields("BIF CLP DJF GNF JPY KMF KRW MGA PYG RWF VND VUV XAF XOF XPF")
	thousandths = strings.Fields("BHD JOD KWD OMR TND")
	// These have no coins below one unit, yet Stripe takes them in hundredths.
	wholeHundredths = strings.Fields("ISK UGX")
)

// Format gives an amount in its currency's own units, such as "1,999.00 USD".
func Format(amount int64, currency string) string {
	return FormatDigits(strconv.FormatInt(amount, 10), currency)
}

// FormatDigits is Format for a whole number in decimal digits. A total may not fit an int64.
func FormatDigits(amount, currency string) string {
	currency = strings.ToUpper(currency)
	digits := strings.TrimPrefix(amount, "-")
	sign := amount[:len(amount)-len(digits)]
	decimals := 2
	switch {
	case slices.Contains(wholeUnits, currency):
		decimals = 0
	case slices.Contains(thousandths, currency):
		decimals = 3
	}
	digits = strings.Repeat("0", max(decimals+1-len(digits), 0)) + digits
	whole, fraction := digits[:len(digits)-decimals], digits[len(digits)-decimals:]
	for at := len(whole) - 3; at > 0; at -= 3 {
		whole = whole[:at] + "," + whole[at:]
	}
	if fraction == "" || fraction == "00" && slices.Contains(wholeHundredths, currency) {
		return sign + whole + " " + currency
	}
	return sign + whole + "." + fraction + " " + currency
}
