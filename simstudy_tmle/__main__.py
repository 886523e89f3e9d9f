from simstudy_tmle.cli import main

main()
