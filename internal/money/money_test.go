package money

import (
	"math"
	"testing"
)

func TestAmountsFollowEachCurrencysDecimals(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		amount         int64
		currency, want string
	}{
		{1999, "usd", "19.99 USD"},
		{5, "php", "0.05 PHP"},
		{175000, "huf", "1,750.00 HUF"},
		{0, "eur", "0.00 EUR"},
		{5000, "jpy", "5,000 JPY"},
		{1200000, "KRW", "1,200,000 KRW"},
		{5120, "kwd", "5.120 KWD"},
		{1000010, "bhd", "1,000.010 BHD"},
		{50000, "isk", "500 ISK"},
		{500, "ugx", "5 UGX"},
		{501, "ugx", "5.01 UGX"},
		{-5, "usd", "-0.05 USD"},
		{math.MinInt64, "usd", "-92,233,720,368,547,758.08 USD"},
	} {
		if got := Format(c.amount, c.currency); got != c.want {
			t.Errorf("%d %s is shown as %s, want %s", c.amount, c.currency, got, c.want)
		}
	}
}
